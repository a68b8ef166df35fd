#!/bin/sh
# Waits for the host to die, then ends its turns' processes and removes their temp folders.
# Stdin is a pipe that only the host holds. $1 is the marker variable, $2 how the folders' paths start.

trap '' HUP INT TERM
read -r _

# A family that may be spared (k…) is still the host's only while its folder exists.
values='[0-9]+'
for folder in "$2"k*.*; do
    family=${folder#"$2"}
    [ -d "$folder" ] && values="$values|${family%%.*}"
done

# Prints the processes that carry the marker, and the descendants of those and of $1.
family() {
    marked=$(printf '%s\n' /proc/[0-9]*/environ | xargs grep -lszE "^$marker=($values)\$" | cut -d/ -f3)
    printf '%s\n' /proc/[0-9]*/stat | xargs cat | awk -v seeds="$1 $marked" '
        BEGIN { count = split(seeds, list); for (i = 1; i <= count; i++) ours[list[i]] = 1 }
        { pid = $1; sub(/.*\) /, ""); if ($1 != "Z") { parent[pid] = $2; group[pid] = $3; session[pid] = $4 } }
        END {
            do {
                grew = 0
                for (pid in parent)
                    if (!(pid in ours) && (parent[pid] in ours || group[pid] in ours || session[pid] in ours))
                        ours[pid] = grew = 1
            } while (grew)
            for (pid in ours) if (pid in parent) print pid
        }' | sort -n
}

# Freeze them until no new one appears, so that none can fork away or be orphaned unseen. Then kill them all.
# The later passes find any that was in the middle of an exec, when its environment reads as empty.
marker=$1
for pause in 0.05 0.2 0; do
    frozen=
    rounds=0
    while found=$(family "$frozen") && [ "$found" != "$frozen" ] && [ $((rounds += 1)) -le 50 ]; do
        frozen=$found
        # shellcheck disable=SC2086 # A list of pids.
        kill -s STOP $frozen
    done
    # shellcheck disable=SC2086
    kill -s KILL $frozen
    rm -rf "$2"*
    sleep "$pause"
done
