//! Compiles the programs in the manual. Those of the tutorial are an example, which a test compares with the page.

#[doc = include_str!("../../../README.md")]
struct Readme;

#[doc = include_str!("../../../docs/informers.md")]
struct Informers;

#[doc = include_str!("../../../docs/controllers.md")]
struct Controllers;

#[doc = include_str!("../../../docs/testing.md")]
struct Testing;

#[doc = include_str!("../../../docs/production.md")]
struct Production;
