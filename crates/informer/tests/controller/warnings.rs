//! What the library logs at WARN or above.

use std::cell::RefCell;
use std::io::{self, Write};
use std::sync::Once;

use crate::support::until;

thread_local! {
    static LOG: RefCell<Vec<u8>> = const { RefCell::new(Vec::new()) };
}

/// The warnings of this thread, and so of a test whose runtime has no other.
pub(crate) struct Warnings(());

impl Warnings {
    pub(crate) fn capture() -> Self {
        // Global, because tracing caches for all threads whether anyone listens to a call site.
        static INSTALL: Once = Once::new();
        INSTALL.call_once(|| {
            tracing_subscriber::fmt()
                .with_ansi(false)
                .with_max_level(tracing::Level::WARN)
                .with_writer(|| ThisThread)
                .init();
        });
        LOG.take();
        Self(())
    }

    pub(crate) fn contain(&self, words: &str) -> bool {
        LOG.with_borrow(|log| String::from_utf8_lossy(log).contains(words))
    }

    pub(crate) fn count(&self, words: &str) -> usize {
        LOG.with_borrow(|log| String::from_utf8_lossy(log).matches(words).count())
    }

    pub(crate) async fn expect(&self, words: &str) {
        until(async || self.contain(words)).await;
    }
}

struct ThisThread;

impl Write for ThisThread {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        LOG.with_borrow_mut(|log| log.write(bytes))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
