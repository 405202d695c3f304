//! What a state file is about. One about anything else would turn into false tombstones.

use anyhow::{Result, bail, ensure};
pub(crate) use kube_informer_recording::ClusterId;
use serde::{Deserialize, Serialize};

use crate::types::NAMESPACES;

/// One watch. An empty string is no restriction.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Selection {
    pub(crate) resource: String,
    pub(crate) name: String,
    pub(crate) namespace: String,
    pub(crate) labels: String,
    pub(crate) fields: String,
}

/// A selector as a [`Selection`] holds it: its terms, sorted.
///
/// State files are compared by this text, so it is part of their format and must not follow the parser.
pub(crate) fn sorted_terms(selector: &str) -> String {
    let (mut inside, mut escaped) = (false, false);
    let is_separator = |c| {
        inside = (inside || c == '(') && c != ')';
        !std::mem::replace(&mut escaped, c == '\\') && c == ',' && !inside
    };
    let mut terms: Vec<_> = selector.split(is_separator).map(str::trim).collect();
    terms.sort_unstable();
    terms.join(",")
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Scope {
    pub(crate) cluster: ClusterId,
    /// A record names its watch by position. They are sorted, but for those that a group has gained since.
    pub(crate) watches: Vec<Selection>,
    /// The categories and the like whose types may come and go. The first writers of this version left it out.
    #[serde(default)]
    pub(crate) groups: Option<Vec<String>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) shard: Option<String>,
}

impl Scope {
    /// Whether it is the Namespace that the other watches are in, which comes with `'*'` if the user may list it.
    fn is_its_namespace(&self, watch: &Selection) -> bool {
        watch.resource == NAMESPACES
            && !watch.name.is_empty()
            && self.watches.iter().any(|other| other.namespace == watch.name)
    }

    pub(super) fn check_is(&self, wanted: &Scope) -> Result<()> {
        if let Some(why) = self.cluster.mismatch(&wanted.cluster) {
            bail!(why);
        }
        let [was, is] = [self, wanted].map(|scope| scope.shard.as_deref().unwrap_or("(all)"));
        ensure!(was == is, "it is for another shard: {was}, not {is}");
        let has_groups = wanted.groups.as_ref().is_some_and(|groups| !groups.is_empty());
        let types_may_differ = has_groups
            && match &self.groups {
                Some(_) => self.groups == wanted.groups,
                // A lone type is no category.
                None => self.watches.iter().filter(|it| wanted.watches.contains(it)).nth(1).is_some(),
            };
        type Read = fn(&Selection) -> &String;
        let aspects: [(&str, Read); 5] = [
            ("type", |it| &it.resource),
            ("name", |it| &it.name),
            ("namespace", |it| &it.namespace),
            ("label selector", |it| &it.labels),
            ("field selector", |it| &it.fields),
        ];
        for (aspect, read) in aspects.into_iter().skip(usize::from(types_may_differ)) {
            let [was, is] = [self, wanted].map(|scope| {
                // A type without namespaces may have joined.
                let watches =
                    || scope.watches.iter().filter(|it| !(types_may_differ && scope.is_its_namespace(it)));
                let is_limited = types_may_differ && watches().any(|it| !read(it).is_empty());
                let all = watches()
                    .map(read)
                    .filter(|it| !is_limited || !it.is_empty())
                    .map(|it| if it.is_empty() { "(any)" } else { it });
                all.collect::<std::collections::BTreeSet<_>>().into_iter().collect::<Vec<_>>().join(" ")
            });
            if was != is {
                bail!("it is for another {aspect}: {was}, not {is}");
            }
        }
        let [ours, theirs] =
            [self, wanted].map(|scope| std::collections::BTreeSet::from_iter(&scope.watches));
        ensure!(types_may_differ || ours == theirs, "it is for other pairs of type and name");
        Ok(())
    }
}
