#!/bin/sh
# Waits for the host to die, then kills its turns' processes and removes their temp folders.
# Stdin is a pipe that only the host holds. `mark.rs` describes the marks and the folders' names.
#
# Only the shell's own commands are used, and no subshell, so that this works when the user may
# start no more processes. A pid is only ever taken from the name of a folder in /proc, because a
# process chooses its own name and so part of the text in its files.

variable=$1
mark_prefix=$2
folder_prefix=$3
rm_program=$4

trap '' HUP INT QUIT TERM
set -f

# Reads the fields of process $1 that follow its name, which may hold newlines and parentheses.
read_stat() {
    stat=
    while IFS= read -r line; do
        stat=$line
    done <"/proc/$1/stat"
    # shellcheck disable=SC2086 # The fields are to be split.
    set -- ${stat##*") "}
    [ $# -ge 20 ] || return 1
    state=$1 parent=$2 group=$3 session=$4 threads=${18} start_time=${20}
    case $parent$group$session$threads$start_time in
        *[!0-9]*) return 1 ;;
    esac
}

# The shell has no maps, so each pid has a variable of its own. It holds "ours", or the round in
# which the process was last looked at.
set_status() {
    eval "status_$1=$2"
}

has_status() {
    eval "[ \"\$status_$1\" = $2 ]"
}

# Succeeds if the text $1 holds the text $2 followed by a mark that is still the host's.
holds_mark() {
    for mark in "${mark_prefix}0" $unspared_marks; do
        case $1 in
            *"$2$mark"*) return 0 ;;
        esac
    done
    return 1
}

has_limit_mark() {
    while read -r _ second third soft_limit _; do
        if [ "$second $third" = "file locks" ]; then
            [ ${#soft_limit} -eq 19 ] && holds_mark "=$soft_limit" "="
            return
        fi
    done <"/proc/$1/limits"
    return 1
}

has_variable_mark() {
    is_empty=true
    # The shell drops the NULs between the variables, and the last line has no newline.
    while IFS= read -r line || [ -n "$line" ]; do
        is_empty=false
        if holds_mark "$line" "$variable="; then
            return 0
        fi
    done <"/proc/$1/environ" || return 1
    # The environment reads as empty in the middle of an exec, so look at this process again.
    if $is_empty; then
        set_status "$1" unread
        must_list_again=true
    fi
    return 1
}

# The shell reads a byte at a time, so environments are slow. They wait for the second round.
is_marked() {
    has_limit_mark "$1" || { [ "$round" -eq 2 ] && has_variable_mark "$1"; }
}

# Stops process $1, whose fields were read last, so that it can neither fork nor orphan a child.
freeze() {
    set_status "$1" ours
    # A main thread that exits before the others shows as a zombie too.
    if [ "$state" != Z ] || [ "$threads" -gt 1 ]; then
        kill -s STOP "$1"
        frozen="$frozen $1"
    fi
}

# Looks at each process that is new in this round, and freezes it if it is marked.
freeze_marked() {
    set +f
    set -- /proc/[0-9]*
    set -f
    for folder; do
        pid=${folder#/proc/}
        if has_status "$pid" ours || has_status "$pid" "$round"; then
            continue
        fi
        set_status "$pid" "$round"

        if ! read_stat "$pid"; then
            # It has ended, and may have forked first.
            must_list_again=true
        elif [ "$start_time" -lt "$host_start_time" ]; then
            continue
        elif is_marked "$pid"; then
            freeze "$pid"
            must_list_again=true
        elif [ ! -d "$folder" ]; then
            must_list_again=true
        else
            unmarked="$unmarked $pid"
        fi
    done
}

# Freezes each unmarked process whose parent, or group or session leader, is a turn's.
freeze_relatives() {
    for pid in $unmarked; do
        if has_status "$pid" ours || ! read_stat "$pid"; then
            continue
        fi
        if has_status "$parent" ours || has_status "$group" ours || has_status "$session" ours; then
            freeze "$pid"
            must_list_again=true
        fi
    done
}

# Repeats the command $1 while it finds something new, but not for ever on a busy machine.
until_nothing_is_new() {
    for _ in 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20; do
        must_list_again=false
        "$1"
        $must_list_again || return 0
    done
}

freeze_new_processes() {
    until_nothing_is_new freeze_marked
    must_list_again=false
    freeze_relatives
}

kill_trees() {
    for round in 1 2; do
        frozen=
        unmarked=
        until_nothing_is_new freeze_new_processes
        for pid in $frozen; do
            kill -s KILL "$pid"
        done
    done
}

# No process that is older than the host can be a turn's.
host_start_time=0
if read_stat "$PPID"; then
    host_start_time=$start_time
fi

read -r _

# A tree that may be spared is the host's only while its folder exists.
unspared_marks=
set +f
for folder in "$folder_prefix${mark_prefix}1"*; do
    if [ -d "$folder" ]; then
        name=${folder#"$folder_prefix"}
        mark=${name%%.*}
        case $mark in
            *[!0-9]*) ;;
            *) [ ${#mark} -eq 19 ] && unspared_marks="$unspared_marks $mark" ;;
        esac
    fi
done
set -f

# The pids in the /proc of another pid namespace would name other processes here.
if read -r own_pid _ </proc/self/stat && [ "$own_pid" = $$ ]; then
    kill_trees
fi

set +f
exec "$rm_program" -rf -- "$folder_prefix"*
