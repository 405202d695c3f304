//! Waits and addresses, for every test program that runs an operator.

use std::sync::LazyLock;
use std::sync::atomic::{AtomicU16, Ordering};
use std::time::Duration;

pub(crate) async fn soon<T>(work: impl Future<Output = T>) -> T {
    tokio::time::timeout(Duration::from_secs(120), work).await.expect("it never happened")
}

pub(crate) async fn until(mut holds: impl AsyncFnMut() -> bool) {
    soon(async {
        while !holds().await {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    })
    .await;
}

/// Below the range that the system hands out, so that no client's socket takes it meanwhile.
pub(crate) fn free_address() -> String {
    static NEXT: LazyLock<AtomicU16> = LazyLock::new(|| AtomicU16::new(fastrand::u16(30_000..32_500)));
    let next = || format!("127.0.0.1:{}", NEXT.fetch_add(1, Ordering::Relaxed));
    std::iter::repeat_with(next).find(|address| std::net::TcpListener::bind(address).is_ok()).unwrap()
}
