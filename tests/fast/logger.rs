//! Collects the library's log, in a test that has a process of its own.

use std::io::Write;
use std::sync::Mutex;

pub(crate) static LOG: Mutex<String> = Mutex::new(String::new());

/// Collects the log, and panics at the first line that has this text.
pub(crate) struct Logger(&'static str);

impl Logger {
    pub(crate) fn install(panic_at: &'static str) {
        tracing_subscriber::fmt()
            .with_max_level(tracing::Level::TRACE)
            .with_writer(move || Self(panic_at))
            .init();
    }
}

impl Write for Logger {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        let (line, mut log) = (String::from_utf8_lossy(bytes), LOG.lock().unwrap());
        let is_fatal = line.contains(self.0) && !log.contains(self.0);
        log.push_str(&line);
        drop(log);
        assert!(!is_fatal, "a panic on purpose");
        Ok(bytes.len())
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}
