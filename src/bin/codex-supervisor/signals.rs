//! The signals that stop a run or a worker.

use std::time::{Duration, Instant};
use std::{fs, io, process, thread};

use futures_util::future::select_all;
use tokio::signal::unix::{Signal, SignalKind, signal};

/// Wrappers such as `timeout` deliver one signal twice, so a second one counts only after this
/// long.
const REPEAT_AFTER: Duration = Duration::from_millis(500);

/// The first signal sets off `stop`. A second exits at once with that code, and the watchdog
/// cleans up.
pub(crate) fn stop_on_signal(
    stop: impl Future<Output = ()> + Send + 'static,
    exit_code: u8,
) -> io::Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    let mut signals = {
        let _context = runtime.enter();
        listen()?
    };
    let watch = async move {
        next_signal(&mut signals).await;
        let first = Instant::now();
        tokio::spawn(stop);
        while first.elapsed() < REPEAT_AFTER {
            next_signal(&mut signals).await;
        }
        process::exit(exit_code.into());
    };
    // Signals get a thread of their own, since the main one blocks whenever stdout does.
    thread::Builder::new()
        .name("signals".into())
        .spawn(move || runtime.block_on(watch))?;
    Ok(())
}

fn listen() -> io::Result<Vec<Signal>> {
    let mut signals = vec![
        signal(SignalKind::interrupt())?,
        signal(SignalKind::terminate())?,
    ];
    // A handler would undo `nohup`, so there is none unless SIGHUP is known not to be ignored.
    if is_ignored(SignalKind::hangup()) == Some(false) {
        signals.push(signal(SignalKind::hangup())?);
    }
    Ok(signals)
}

fn is_ignored(kind: SignalKind) -> Option<bool> {
    let status = fs::read_to_string("/proc/self/status").ok()?;
    let mask = status
        .lines()
        .find_map(|line| line.strip_prefix("SigIgn:"))?;
    let mask = u128::from_str_radix(mask.trim(), 16).ok()?;
    Some(mask & (1 << (kind.as_raw_value() - 1)) != 0)
}

async fn next_signal(signals: &mut [Signal]) {
    select_all(signals.iter_mut().map(|signal| Box::pin(signal.recv()))).await;
}
