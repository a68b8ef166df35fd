//! A CLI that does as little as it can, so that it is not what is measured.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::time::Duration;
use std::{env, process, thread};

use codex_supervisor_benches::lines::{END, START, message, short_message, three_events};
use codex_supervisor_benches::{MODE, clock};
use rustix::time::ClockId;

fn main() -> io::Result<()> {
    if env::args().nth(1).as_deref() == Some("sandbox") {
        let mut words = env::args().skip_while(|word| word != "--").skip(1);
        let program = words.next().unwrap_or_default();
        return Err(process::Command::new(program).args(words).exec());
    }
    io::copy(&mut io::stdin(), &mut io::sink())?;
    let mut stdout = File::from(io::stdout().as_fd().try_clone_to_owned()?);
    let mut print = |text: &str| stdout.write_all(text.as_bytes());
    let start = START.replace(
        "ID",
        &format!("thread-{}", clock(ClockId::Monotonic).as_nanos()),
    );
    let mode = env::var(MODE).unwrap_or_default();
    let number = |text: &str| text.parse::<u64>().unwrap();
    match mode.split(' ').collect::<Vec<_>>()[..] {
        [""] => return print(&(start + &three_events() + &message("done") + END)),
        ["edit", millis] => {
            thread::sleep(Duration::from_millis(number(millis)));
            let folder = env::args().find_map(|flag| flag.strip_prefix("--cd=").map(PathBuf::from));
            let name = format!("new-{}", clock(ClockId::Monotonic).as_nanos());
            fs::write(folder.unwrap().join(&name), name)?;
            print(&(start + &message("done")))?;
        }
        ["flood", events] => {
            let block = three_events().repeat(20);
            print(&start)?;
            (0..number(events).div_ceil(60)).try_for_each(|_| print(&block))?;
        }
        ["bursts", events] => {
            let burst = short_message().repeat(50);
            print(&start)?;
            (0..number(events) / 50).try_for_each(|_| print(&burst))?;
        }
        ["paced", events, micros] => {
            print(&start)?;
            for _ in 0..number(events) {
                thread::sleep(Duration::from_micros(number(micros)));
                print(&message(&clock(ClockId::Monotonic).as_nanos().to_string()))?;
            }
        }
        ["hold", lock] => {
            print(&start)?;
            File::open(lock)?.lock_shared()?;
        }
        ["command"] => {
            let mut command = process::Command::new("/bin/sleep")
                .arg("300")
                .process_group(0)
                .spawn()?;
            print(&start)?;
            command.wait()?;
        }
        _ => panic!("no such mode: {mode}"),
    }
    print(END)
}
