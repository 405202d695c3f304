mod custom;
mod lifecycle;
mod read;
mod streaming;
mod write;
