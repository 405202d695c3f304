use super::{Order, breaches};
use crate::scratch::folder_of;

fn found_in(files: &[(&str, &str)], order: Option<Order>) -> Vec<String> {
    let folder = folder_of(files);
    let found = breaches(&folder.path().join("lib.rs"), order).unwrap();
    found.iter().map(|text| text.replace(&format!("{}/", folder.path().display()), "")).collect()
}

/// Whether `low` is seen to import `high`.
fn points_up(root: &str, low: &str) -> bool {
    let high = "pub struct High; pub fn make() {} pub mod inner { pub struct Deep; } generated!();";
    let source = format!("{root} mod low {{ {low} }} mod high {{ {high} }}");
    let found = found_in(&[("lib.rs", &source)], Some(&[&["low"], &["high"]]));
    assert!(
        found.iter().all(|text| text.starts_with("low imports high, which is not below it")),
        "{found:?}"
    );
    !found.is_empty()
}

#[test]
fn every_way_to_write_a_path_is_seen() {
    for low in [
        "use crate::high;",
        "use crate::{low, high::inner::Deep};",
        "use crate::high::{self as other};",
        "use crate::high::*;",
        "use super::high::High;",
        "use crate::high::Generated;",
        "mod child { use super::super::high::High; }",
        "struct S(Vec<crate::high::High>);",
        "impl crate::high::Trait for S {}",
        "fn f() { use crate::high::High; }",
        "fn f() { <crate::high::High as Default>::default(); }",
        "fn f() { println!(\"{}\", wrap(crate::high::make())); }",
        "fn f() { assert!(crate::high::make::<u8>()); }",
        "macro_rules! m { () => { $crate::high::make() } }",
        "macro_rules! m { () => { use $crate::{low, high::High}; } }",
        "struct S { #[arg(value_parser = crate::high::make)] a: u8 }",
        "struct S { #[serde(with = \"crate::high\")] a: u8 }",
        "use crate as top; fn f(_: top::high::High) {}",
        "use super::*; fn f() { high::make() }",
        "#[cfg(not(test))] use crate::high;",
        "#[cfg(any(test, unix))] use crate::high;",
    ] {
        assert!(points_up("", low), "{low}");
    }
}

#[test]
fn re_exports_are_followed() {
    for (root, low) in [
        ("pub use high::High;", "use crate::High;"),
        ("pub use self::high::inner::{Deep as Other};", "fn f(_: crate::Other) {}"),
        ("use high::High;", "fn f() { super::High::new(); }"),
        ("pub use high::*;", "use crate::High;"),
        ("pub use high::inner;", "use crate::inner::Deep;"),
        ("pub use high::High;", "use super::*; fn f(_: High) {}"),
    ] {
        assert!(points_up(root, low), "{root} {low}");
    }
}

#[test]
fn tests_docs_and_namesakes_are_no_imports() {
    for low in [
        "#[cfg(test)] use crate::high;",
        "#[cfg(all(unix, test))] mod tests { use crate::high; }",
        "#[cfg(test)] mod in_a_file_that_is_not_read;",
        "mod tests { #![cfg(test)] use crate::high; }",
        "impl S { #[cfg(test)] fn f(_: crate::High) {} }",
        "struct S { #[cfg(test)] a: crate::High }",
        "fn f() { #[cfg(test)] crate::high::make(); }",
        "/// See [`crate::high::High`].\nstruct S;",
        "fn f() { println!(\"crate::high::High\"); }",
        "use high::External;",
        "use crate::Own;",
        "use super::*; struct High; fn f(high: High) { drop(high) }",
    ] {
        assert!(!points_up("pub use high::*; struct Own;", low), "{low}");
    }
}

#[test]
fn a_circle_is_named_with_its_imports() {
    let files = [
        ("lib.rs", "mod a; mod b; #[path = \"else/where.rs\"] mod c; mod d { use crate::a; }"),
        ("a.rs", "mod deep;"),
        ("a/deep.rs", "\nuse crate::b::B;"),
        ("b/mod.rs", "pub struct B(crate::c::C);"),
        ("else/where.rs", "use super::a;"),
    ];
    let expected = "a circle among a, b, c
    a imports b at a/deep.rs:2: crate::b::B
    b imports c at b/mod.rs:1: crate::c::C
    c imports a at else/where.rs:1: super::a";
    assert_eq!(found_in(&files, None), [expected]);
}

#[test]
fn a_circle_of_children_is_seen_through_the_parent_and_the_root() {
    for import in ["super::y::Y", "super::Y", "crate::a::Y", "crate::Y"] {
        let source = format!(
            "pub use a::Y;
             mod a {{ pub use y::Y; mod x {{ use {import}; }} mod y {{ use super::x; pub struct Y; }} }}"
        );
        let found = found_in(&[("lib.rs", &source)], None);
        assert!(matches!(&found[..], [one] if one.starts_with("a circle among a::x, a::y\n")), "{found:?}");
    }
}

#[test]
fn a_child_and_its_parent_may_use_each_other() {
    let source = "mod a {
        pub use x::*; pub use y::*; struct Parent(X, Y);
        mod x { use super::*; pub struct X(Parent, Unknown); }
        mod y { use super::{Parent, X}; pub struct Y; }
    }";
    assert_eq!(found_in(&[("lib.rs", source)], None), [""; 0]);
}

#[test]
fn a_glob_does_not_re_export_what_is_private() {
    let source = "pub use a::*; pub use c::*;
        mod a { pub struct A; } mod b { use crate::A; } mod c { use crate::{a::A, b}; }";
    assert_eq!(found_in(&[("lib.rs", source)], None), [""; 0]);
}

#[test]
fn imports_may_point_down_and_not_sideways() {
    let files = [("lib.rs", "mod a {} mod b { use crate::a; } mod c { use crate::{a, b}; }")];
    assert_eq!(found_in(&files, Some(&[&["a"], &["b"], &["c"]])), [""; 0]);
    assert_eq!(
        found_in(&files, Some(&[&["a"], &["b", "c"]])),
        ["c imports b, which is not below it, at lib.rs:1: crate::b"]
    );
}

#[test]
fn the_order_names_exactly_the_top_level_modules() {
    let files = [("lib.rs", "mod a { mod child {} } mod new {} #[cfg(test)] mod tests {}")];
    assert_eq!(
        found_in(&files, Some(&[&["a"], &["old"]])),
        ["new is missing from the order", "old is in the order, and is no module"]
    );
}
