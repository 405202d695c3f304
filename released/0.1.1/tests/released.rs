//! What users of the release have written still builds and passes. The copies are modules of one test, so that there
//! is little to link.

#[allow(dead_code)]
#[path = "../examples"]
#[rustfmt::skip]
mod copies {
    mod guide;
    mod lazy;
    #[path = "operator/main.rs"]
    mod operator;
    mod readme1;
    mod readme2;
}

// The operator's tests name it `crate::pool`.
#[path = "../examples/operator/pool.rs"]
#[rustfmt::skip]
mod pool;
