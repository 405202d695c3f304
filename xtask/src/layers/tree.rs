//! A crate's modules, found as rustc finds them.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use syn::{Expr, ExprLit, Item, ItemMod, Lit};

use super::mentions::{self, Mentions, Segments};

/// Each module under its path, which is empty for the root.
#[derive(Default)]
pub(super) struct Tree(pub(super) BTreeMap<Segments, Vec<Source>>);

/// A module has more than one of these if it is declared for several `cfg`s.
pub(super) struct Source {
    pub(super) file: PathBuf,
    pub(super) mentions: Mentions,
}

impl Tree {
    pub(super) fn read(root: &Path) -> Result<Self> {
        let mut tree = Self::default();
        tree.add_file(&[], root, folder_of(root))?;
        Ok(tree)
    }

    pub(super) fn top_level(&self) -> Vec<&str> {
        self.0.keys().filter(|path| path.len() == 1).map(|path| path[0].as_str()).collect()
    }

    /// `folder` holds the files of the module's children.
    fn add_file(&mut self, module: &[String], file: &Path, folder: &Path) -> Result<()> {
        let text = fs::read_to_string(file).with_context(|| format!("cannot read {}", file.display()))?;
        let syntax = syn::parse_file(&text).with_context(|| format!("cannot parse {}", file.display()))?;
        if mentions::only_in_tests(&syntax.attrs) {
            return Ok(());
        }
        self.add(module, &syntax.items, file, folder, folder_of(file))
    }

    /// A child's `#[path]` starts from `base`.
    fn add(
        &mut self,
        module: &[String],
        items: &[Item],
        file: &Path,
        folder: &Path,
        base: &Path,
    ) -> Result<()> {
        let (mentions, children) = mentions::of(items);
        self.0.entry(module.to_vec()).or_default().push(Source { file: file.to_owned(), mentions });
        for child in children.into_iter().filter(|child| !mentions::only_in_tests(&child.attrs)) {
            let name = child.ident.to_string();
            let own = folder.join(name.trim_start_matches("r#"));
            let path = [module, &[name]].concat();
            match (&child.content, stated_path(child).map(|stated| base.join(stated))) {
                (Some((_, items)), stated) => {
                    let folder = stated.unwrap_or(own);
                    self.add(&path, items, file, &folder, &folder)?;
                }
                (None, Some(file)) => self.add_file(&path, &file, folder_of(&file))?,
                (None, None) => {
                    let beside = Some(own.with_extension("rs")).filter(|file| file.exists());
                    self.add_file(&path, &beside.unwrap_or_else(|| own.join("mod.rs")), &own)?;
                }
            }
        }
        Ok(())
    }
}

fn folder_of(file: &Path) -> &Path {
    file.parent().expect("a file is in a folder")
}

fn stated_path(module: &ItemMod) -> Option<String> {
    let attribute = module.attrs.iter().find(|attribute| attribute.path().is_ident("path"))?;
    match &attribute.meta.require_name_value().ok()?.value {
        Expr::Lit(ExprLit { lit: Lit::Str(path), .. }) => Some(path.value()),
        _ => None,
    }
}
