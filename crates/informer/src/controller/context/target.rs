//! What a request's path says about the objects that it writes.

/// Those that answer with the object, or with its metadata.
const SUBRESOURCES: [&str; 6] = ["status", "scale", "ephemeralcontainers", "resize", "approval", "finalize"];
/// Those that change the object, and answer with a bare Status.
const SILENT_SUBRESOURCES: [&str; 2] = ["eviction", "binding"];

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Target {
    /// As kubectl names it: `deployments.apps`.
    pub(super) resource: String,
    pub(super) namespace: Option<String>,
    pub(super) subresource: Option<&'static str>,
}

impl Target {
    /// `None` if the request changes no object that a cache could show.
    pub(super) fn of(path: &str) -> Option<Self> {
        let parts: Vec<&str> = path.trim_matches('/').split('/').collect();
        let (group, rest) = match &parts[..] {
            ["api", _, rest @ ..] => (None, rest),
            ["apis", group, _, rest @ ..] => (Some(group), rest),
            _ => return None,
        };
        let (namespace, rest) = match rest {
            ["namespaces", _, "status" | "finalize"] if group.is_none() => (None, rest),
            ["namespaces", namespace, rest @ ..] if !rest.is_empty() => (Some((*namespace).to_owned()), rest),
            _ => (None, rest),
        };
        let (plural, subresource) = match rest {
            [plural] | [plural, _] => (plural, None),
            [plural, _, named] => (
                plural,
                Some(SUBRESOURCES.into_iter().chain(SILENT_SUBRESOURCES).find(|known| known == named)?),
            ),
            _ => return None,
        };
        let resource = group.map_or_else(|| (*plural).to_owned(), |group| format!("{plural}.{group}"));
        Some(Self { resource, namespace, subresource })
    }

    pub(super) fn answers_with_object(&self) -> bool {
        self.subresource.is_none_or(|subresource| SUBRESOURCES.contains(&subresource))
    }
}

#[test]
fn a_path_names_its_resource() {
    let of =
        |path| Target::of(path).map(|to| format!("{} {:?} {:?}", to.resource, to.namespace, to.subresource));
    for (path, target) in [
        ("/api/v1/namespaces", "namespaces None None"),
        ("/api/v1/namespaces/pods", "namespaces None None"),
        ("/api/v1/namespaces/a/finalize", r#"namespaces None Some("finalize")"#),
        ("/api/v1/namespaces/a/pods", r#"pods Some("a") None"#),
        (
            "/apis/apps/v1/namespaces/a/deployments/status/scale",
            r#"deployments.apps Some("a") Some("scale")"#,
        ),
        ("/apis/a.io/v1/things/namespaces", "things.a.io None None"),
    ] {
        assert_eq!(of(path).as_deref(), Some(target));
    }
    for path in ["/version", "/api/v1", "/api/v1/namespaces/a/pods/p/exec", "/api/v1/nodes/n/proxy/status"] {
        assert_eq!(of(path), None);
    }
}
