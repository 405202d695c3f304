//! Which module imports which, once paths are resolved.

use std::collections::{BTreeMap, BTreeSet};

use super::mentions::{Names, Segments};
use super::tree::Tree;

/// For each parent, its children's imports of each other, with the first place that makes each.
pub(super) type Imports = BTreeMap<Segments, BTreeMap<(String, String), String>>;

/// An import counts between the two siblings that hold its ends. One between a module and its own ancestor
/// has no such pair.
pub(super) fn between_siblings(tree: &Tree) -> Imports {
    let mut imports = Imports::new();
    for (module, sources) in &tree.0 {
        for source in sources {
            let file = source.file.strip_prefix(crate::root()).unwrap_or(&source.file).display();
            for mention in &source.mentions.paths {
                let mut resolver = Resolver { tree, underway: Vec::new() };
                let meanings = resolver.path(module, &mention.path, mention.in_use);
                let apart = |stop: &Segments| !module.starts_with(stop);
                // Where the path leads after it has left the ancestors is the import of the module it entered.
                for target in
                    meanings.iter().filter_map(|meaning| meaning.route.iter().find(|stop| apart(stop)))
                {
                    let shared = module.iter().zip(target).take_while(|(a, b)| a == b).count();
                    if let Some(from) = module.get(shared) {
                        let siblings = imports.entry(module[..shared].to_vec()).or_default();
                        let place = || format!("{file}:{}: {}", mention.line, mention.path.join("::"));
                        siblings.entry((from.clone(), target[shared].clone())).or_insert_with(place);
                    }
                }
            }
        }
    }
    imports
}

/// One thing that a path can mean. Types, values and macros may share a name, so there can be several.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Meaning {
    /// The modules that the path passes, through every re-export.
    route: Vec<Segments>,
    /// Whether it is the last of those itself, and not an item.
    is_module: bool,
}

impl Meaning {
    fn module(path: &[String]) -> Self {
        Self { route: vec![path.to_vec()], is_module: true }
    }

    fn item() -> Self {
        Self { route: Vec::new(), is_module: false }
    }

    fn then(&self, next: Self) -> Self {
        Self { route: [self.route.clone(), next.route].concat(), ..next }
    }

    fn as_module(&self) -> Option<&Segments> {
        self.route.last().filter(|_| self.is_module)
    }
}

struct Resolver<'a> {
    tree: &'a Tree,
    /// The lookups that have not ended, since globs and `use name;` can lead back to one.
    underway: Vec<(Segments, String)>,
}

impl Resolver<'_> {
    /// Empty for another crate's path.
    fn path(&mut self, from: &[String], path: &[String], may_be_module: bool) -> BTreeSet<Meaning> {
        let mut meanings = BTreeSet::from([Meaning::module(from)]);
        for (position, name) in path.iter().enumerate() {
            for meaning in std::mem::take(&mut meanings) {
                let Some(module) = meaning.as_module() else {
                    meanings.insert(meaning);
                    continue;
                };
                let mut found = self.name(module, name, from);
                // The crate builds, so a name that is not found in one of its modules was made by a macro.
                if found.is_empty() && position > 0 {
                    found.push(Meaning::item());
                }
                meanings.extend(found.into_iter().map(|next| meaning.then(next)));
            }
        }
        meanings.retain(|meaning| may_be_module || !meaning.is_module);
        meanings
    }

    /// What `name` means in `module`, as seen from `viewer`.
    fn name(&mut self, module: &[String], name: &str, viewer: &[String]) -> Vec<Meaning> {
        match name {
            "crate" => return vec![Meaning::module(&[])],
            "self" => return vec![Meaning::module(module)],
            "super" => return Vec::from_iter(module.split_last().map(|(_, parent)| Meaning::module(parent))),
            _ => {}
        }
        let child = [module, &[name.to_owned()]].concat();
        let mut meanings = Vec::from_iter(self.tree.0.contains_key(&child).then(|| Meaning::module(&child)));
        let lookup = (module.to_vec(), name.to_owned());
        if !self.underway.contains(&lookup) {
            self.underway.push(lookup);
            let mut scopes = Vec::new();
            for source in &self.tree.0[module] {
                scopes.push(&source.mentions.public);
                scopes.extend(viewer.starts_with(module).then_some(&source.mentions.private));
            }
            meanings.extend(scopes.iter().flat_map(|scope| self.explicit(module, scope, name)));
            // Any other name shadows a glob's.
            if meanings.is_empty() {
                meanings.extend(scopes.iter().flat_map(|scope| self.globbed(module, scope, name)));
            }
            self.underway.pop();
        }
        meanings
    }

    fn explicit(&mut self, module: &[String], scope: &Names, name: &str) -> Vec<Meaning> {
        let mut meanings = Vec::from_iter(scope.defined.contains(name).then(Meaning::item));
        for (_, path) in scope.aliases.iter().filter(|(alias, _)| alias == name) {
            let found = self.path(module, path, true);
            let external = found.is_empty().then(Meaning::item);
            meanings.extend(found.into_iter().chain(external));
        }
        meanings
    }

    fn globbed(&mut self, module: &[String], scope: &Names, name: &str) -> Vec<Meaning> {
        let mut meanings = Vec::new();
        for glob in &scope.globs {
            for opened in self.path(module, glob, true) {
                let found = opened.as_module().map(|inner| self.name(inner, name, module));
                meanings.extend(found.into_iter().flatten().map(|meaning| opened.then(meaning)));
            }
        }
        meanings
    }
}
