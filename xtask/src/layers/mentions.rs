//! What one module's source names, outside its tests and its docs.

use std::collections::BTreeSet;

use proc_macro2::{Delimiter, Span, TokenStream, TokenTree};
use quote::ToTokens;
use syn::parse::{ParseStream, Parser};
use syn::punctuated::Punctuated;
use syn::visit::{self, Visit};
use syn::{Attribute, Item, Meta, Token, UseTree, Visibility};

pub(super) type Segments = Vec<String>;

#[derive(Default)]
pub(super) struct Mentions {
    pub(super) paths: Vec<Mention>,
    /// The names that only the module and its descendants can use.
    pub(super) private: Names,
    pub(super) public: Names,
}

#[derive(Default)]
pub(super) struct Names {
    /// Each name that a `use` binds, and the path that it stands for.
    pub(super) aliases: Vec<(String, Segments)>,
    /// The paths before each `::*`.
    pub(super) globs: Vec<Segments>,
    /// The names of its own items, other than modules.
    pub(super) defined: BTreeSet<String>,
}

pub(super) struct Mention {
    pub(super) path: Segments,
    pub(super) line: usize,
    /// Only in a `use` can the last segment be a module.
    pub(super) in_use: bool,
}

/// Gives the declarations of the child modules too, whose contents are not this module's.
pub(super) fn of(items: &[Item]) -> (Mentions, Vec<&syn::ItemMod>) {
    let mut reader = Reader::default();
    for item in items.iter().filter(|item| !is_for_tests(item)) {
        if let Some((name, visibility)) = name_of(item) {
            reader.names(visibility).defined.insert(name.to_string());
        }
        visit::visit_item(&mut reader, item);
    }
    (reader.found, reader.children)
}

fn name_of(item: &Item) -> Option<(&syn::Ident, &Visibility)> {
    match item {
        Item::Const(item) => Some((&item.ident, &item.vis)),
        Item::Enum(item) => Some((&item.ident, &item.vis)),
        Item::Fn(item) => Some((&item.sig.ident, &item.vis)),
        Item::Static(item) => Some((&item.ident, &item.vis)),
        Item::Struct(item) => Some((&item.ident, &item.vis)),
        Item::Trait(item) => Some((&item.ident, &item.vis)),
        Item::Type(item) => Some((&item.ident, &item.vis)),
        Item::Union(item) => Some((&item.ident, &item.vis)),
        _ => None,
    }
}

/// syn has no common way to a node's attributes, but they are always its first tokens.
fn is_for_tests(node: &impl ToTokens) -> bool {
    let leading = |input: ParseStream| Ok((Attribute::parse_outer(input)?, input.parse::<TokenStream>()?));
    leading.parse2(node.to_token_stream()).is_ok_and(|(attributes, _)| only_in_tests(&attributes))
}

pub(super) fn only_in_tests(attributes: &[Attribute]) -> bool {
    let mut conditions = attributes.iter().filter(|attribute| attribute.path().is_ident("cfg"));
    conditions.any(|cfg| cfg.parse_args().is_ok_and(|condition| needs_tests(&condition)))
}

fn needs_tests(condition: &Meta) -> bool {
    let Meta::List(list) = condition else {
        return condition.path().is_ident("test") || condition.path().is_ident("doctest");
    };
    list.parse_args_with(Punctuated::<Meta, Token![,]>::parse_terminated).is_ok_and(|parts| {
        (list.path.is_ident("all") && parts.iter().any(needs_tests))
            || (list.path.is_ident("any") && parts.iter().all(needs_tests))
    })
}

#[derive(Default)]
struct Reader<'ast> {
    found: Mentions,
    children: Vec<&'ast syn::ItemMod>,
}

impl Reader<'_> {
    fn names(&mut self, visibility: &Visibility) -> &mut Names {
        match visibility {
            Visibility::Inherited => &mut self.found.private,
            _ => &mut self.found.public,
        }
    }

    fn note(&mut self, path: Segments, span: Span, in_use: bool) {
        self.found.paths.push(Mention { path, line: span.start().line, in_use });
    }

    fn read_use(&mut self, tree: &UseTree, mut path: Segments, visibility: &Visibility) {
        let (name, alias) = match tree {
            UseTree::Path(step) => {
                path.push(step.ident.to_string());
                return self.read_use(&step.tree, path, visibility);
            }
            UseTree::Group(group) => {
                return group.items.iter().for_each(|tree| self.read_use(tree, path.clone(), visibility));
            }
            UseTree::Glob(glob) => {
                self.names(visibility).globs.push(path.clone());
                return self.note(path, glob.star_token.spans[0], true);
            }
            UseTree::Name(leaf) => (&leaf.ident, &leaf.ident),
            UseTree::Rename(leaf) => (&leaf.ident, &leaf.rename),
        };
        if name != "self" {
            path.push(name.to_string());
        }
        let alias = if alias == "self" { path.last().cloned() } else { Some(alias.to_string()) };
        self.names(visibility).aliases.extend(alias.map(|alias| (alias, path.clone())));
        self.note(path, name.span(), true);
    }

    /// The arguments of macros and attributes have no grammar, so whatever looks like a path counts as one.
    fn read_tokens(&mut self, mut tokens: &[TokenTree], prefix: &[String]) {
        let mut path = prefix.to_vec();
        while let [token, rest @ ..] = tokens {
            let joined = matches!(rest, [TokenTree::Punct(a), TokenTree::Punct(b), ..]
                if a.as_char() == ':' && b.as_char() == ':');
            match token {
                TokenTree::Ident(name) if joined => {
                    path.push(name.to_string());
                    tokens = &rest[2..];
                    continue;
                }
                // A lone word is most often a variable or a field.
                TokenTree::Ident(name) if !path.is_empty() => {
                    self.note([&path[..], &[name.to_string()]].concat(), name.span(), true);
                }
                TokenTree::Group(group) => {
                    let prefix = if group.delimiter() == Delimiter::Brace { &path[..] } else { &[] };
                    self.read_tokens(&Vec::from_iter(group.stream()), prefix);
                }
                // The path ends in `::<` or `::*`.
                TokenTree::Punct(mark) if path.len() > prefix.len() => self.note(path, mark.span(), true),
                _ => {}
            }
            (path, tokens) = (prefix.to_vec(), rest);
        }
    }
}

macro_rules! outside_tests {
    ($($method:ident: $node:ident),* $(,)?) => {$(
        fn $method(&mut self, node: &'ast syn::$node) {
            if !is_for_tests(node) {
                visit::$method(self, node);
            }
        }
    )*};
}

impl<'ast> Visit<'ast> for Reader<'ast> {
    outside_tests! {
        visit_arm: Arm,
        visit_field: Field,
        visit_field_value: FieldValue,
        visit_fn_arg: FnArg,
        visit_impl_item: ImplItem,
        visit_stmt: Stmt,
        visit_trait_item: TraitItem,
        visit_variant: Variant,
    }

    fn visit_item_mod(&mut self, child: &'ast syn::ItemMod) {
        self.children.push(child);
    }

    fn visit_item_use(&mut self, item: &'ast syn::ItemUse) {
        if item.leading_colon.is_none() {
            self.read_use(&item.tree, Vec::new(), &item.vis);
        }
    }

    fn visit_path(&mut self, path: &'ast syn::Path) {
        if let (None, Some(first)) = (&path.leading_colon, path.segments.first()) {
            let segments = path.segments.iter().map(|segment| segment.ident.to_string()).collect();
            self.note(segments, first.ident.span(), false);
        }
        visit::visit_path(self, path);
    }

    fn visit_meta_list(&mut self, list: &'ast syn::MetaList) {
        // serde takes its paths as strings.
        if list.path.is_ident("serde") {
            for token in list.tokens.clone() {
                if let Ok(text) = syn::parse2::<syn::LitStr>(token.into())
                    && let Ok(tokens) = text.parse::<TokenStream>()
                {
                    self.read_tokens(&Vec::from_iter(tokens), &[]);
                }
            }
        }
        visit::visit_meta_list(self, list);
    }

    fn visit_token_stream(&mut self, tokens: &'ast TokenStream) {
        self.read_tokens(&Vec::from_iter(tokens.clone()), &[]);
    }
}
