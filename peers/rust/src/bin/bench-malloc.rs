//! The contenders on the system's allocator.

fn main() -> anyhow::Result<()> {
    kube_informer_bench::main()
}
