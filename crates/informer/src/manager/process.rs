//! The process's own metrics, under the names that every Prometheus client gives them.

use metrics_process::collector::collect;

/// As a part of a page. What the system does not tell is left out.
pub(super) fn render() -> String {
    let now = collect();
    let float = |value: Option<u64>| value.map(|value| value as f64);
    let all = [
        ("cpu_seconds_total", "counter", "User and system time spent.", now.cpu_seconds_total),
        ("resident_memory_bytes", "gauge", "Memory that is resident.", float(now.resident_memory_bytes)),
        ("virtual_memory_bytes", "gauge", "Memory that is mapped.", float(now.virtual_memory_bytes)),
        ("open_fds", "gauge", "Open file descriptors.", float(now.open_fds)),
        ("max_fds", "gauge", "The limit on open file descriptors.", float(now.max_fds)),
        (
            "start_time_seconds",
            "gauge",
            "When the process started, since 1970.",
            float(now.start_time_seconds),
        ),
    ];
    let lines = |(name, kind, help, value): (&str, &str, &str, Option<f64>)| {
        Some(format!(
            "# HELP process_{name} {help}\n# TYPE process_{name} {kind}\nprocess_{name} {}\n",
            value?
        ))
    };
    all.into_iter().filter_map(lines).collect()
}
