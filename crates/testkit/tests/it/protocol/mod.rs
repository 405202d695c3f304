mod apply;
mod custom;
mod garbage;
mod lifecycle;
mod read;
mod streaming;
mod workloads;
mod write;
