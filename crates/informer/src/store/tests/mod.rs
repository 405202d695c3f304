//! The store without a network, rule by rule. `model` tries them together.

mod merging;
mod packed;
mod reads;
mod support;
mod waiters;
