//! What imports may not do. Each rule gives one text for each breach.

use petgraph::algo::tarjan_scc;
use petgraph::graphmap::DiGraphMap;

use super::imports::Imports;

/// Layers of top-level modules, bottom first.
pub(super) type Order = &'static [&'static [&'static str]];

pub(super) fn circles(imports: &Imports) -> Vec<String> {
    let mut breaches = Vec::new();
    for (parent, siblings) in imports {
        let graph = DiGraphMap::<&String, ()>::from_edges(siblings.keys().map(|(from, to)| (from, to)));
        for mut circle in tarjan_scc(&graph).into_iter().filter(|modules| modules.len() > 1) {
            circle.sort();
            let names: Vec<String> = circle
                .iter()
                .map(|&name| [&parent[..], std::slice::from_ref(name)].concat().join("::"))
                .collect();
            let mut text = format!("a circle among {}", names.join(", "));
            for ((from, to), place) in siblings {
                if circle.contains(&from) && circle.contains(&to) {
                    text += &format!("\n    {from} imports {to} at {place}");
                }
            }
            breaches.push(text);
        }
    }
    breaches
}

/// The order and the crate must name the same modules, or one could escape it by being renamed.
pub(super) fn unplaced(modules: &[&str], order: Order) -> Vec<String> {
    let stated = order.concat();
    let missing = modules.iter().filter(|name| !stated.contains(name));
    let stale = stated.iter().filter(|name| !modules.contains(name));
    missing
        .map(|name| format!("{name} is missing from the order"))
        .chain(stale.map(|name| format!("{name} is in the order, and is no module")))
        .collect()
}

pub(super) fn not_down(imports: &Imports, order: Order) -> Vec<String> {
    let layer = |name: &str| order.iter().position(|layer| layer.contains(&name));
    let top_level = imports.get(&Vec::new()).into_iter().flatten();
    top_level
        .filter(|((from, to), _)| matches!((layer(from), layer(to)), (Some(from), Some(to)) if from <= to))
        .map(|((from, to), place)| format!("{from} imports {to}, which is not below it, at {place}"))
        .collect()
}
