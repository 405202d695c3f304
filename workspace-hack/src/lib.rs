//! Nothing depends on this crate. Cargo unifies the features of all default members, so with it `cargo run` builds each library as
//! `cargo test` needs it, and the two share one build. If `.ci/run` finds that they do not, add the new test dependency here.
