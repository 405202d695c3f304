use std::{fmt, time::Instant};

/// What a request does, in the API server's terms.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Verb {
    /// Reads one object, or a path such as discovery's.
    Get,
    /// Reads a collection.
    List,
    /// Follows a collection. A streaming list is a watch.
    Watch,
    /// Makes an object.
    Create,
    /// Replaces an object.
    Update,
    /// Changes an object.
    Patch,
    /// Removes an object or a collection.
    Delete,
}

impl Verb {
    pub(crate) const WRITES: [Self; 4] = [Self::Create, Self::Update, Self::Patch, Self::Delete];
}

impl fmt::Display for Verb {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Get => "get",
            Self::List => "list",
            Self::Watch => "watch",
            Self::Create => "create",
            Self::Update => "update",
            Self::Patch => "patch",
            Self::Delete => "delete",
        })
    }
}

/// A request that a server or a [`Relay`](crate::Relay) received. See [`Server::requests`](crate::Server::requests).
#[derive(Clone, Debug)]
pub struct Request {
    pub(crate) verb: Verb,
    pub(crate) path: String,
    pub(crate) target: Option<Target>,
    pub(crate) query: Vec<(String, String)>,
    pub(crate) headers: http::HeaderMap,
    pub(crate) at: Instant,
}

/// The part of the API that a path names.
#[derive(Clone, Debug)]
pub(crate) struct Target {
    pub(crate) group: String,
    pub(crate) version: String,
    pub(crate) plural: String,
    pub(crate) namespace: Option<String>,
    pub(crate) name: Option<String>,
    pub(crate) subresource: Option<String>,
}

impl Request {
    /// What it does.
    pub fn verb(&self) -> Verb {
        self.verb
    }

    /// The path, without the query.
    pub fn path(&self) -> &str {
        &self.path
    }

    /// The resource's plural, such as `configmaps`. None for discovery and other such paths.
    pub fn resource(&self) -> Option<&str> {
        Some(&self.target.as_ref()?.plural)
    }

    /// The namespace in the path.
    pub fn namespace(&self) -> Option<&str> {
        self.target.as_ref()?.namespace.as_deref()
    }

    /// The object's name in the path.
    pub fn name(&self) -> Option<&str> {
        self.target.as_ref()?.name.as_deref()
    }

    /// A query parameter, decoded.
    pub fn query(&self, name: &str) -> Option<&str> {
        self.query.iter().find(|(key, _)| key == name).map(|(_, value)| value.as_str())
    }

    /// A header.
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }

    /// When it arrived.
    pub fn at(&self) -> Instant {
        self.at
    }

    pub(crate) fn is_write(&self) -> bool {
        self.target.is_some() && Verb::WRITES.contains(&self.verb)
    }

    /// A query parameter as the API server reads it: an empty one is unset.
    pub(crate) fn option(&self, name: &str) -> Option<&str> {
        self.query(name).filter(|value| !value.is_empty())
    }

    pub(crate) fn flag(&self, name: &str) -> Option<bool> {
        self.query(name).map(|value| value != "0" && !value.eq_ignore_ascii_case("false"))
    }

    /// None for a method that the API does not have.
    pub(crate) fn parse(head: &http::request::Parts) -> Option<Self> {
        let query = form_urlencoded::parse(head.uri.query().unwrap_or("").as_bytes()).into_owned().collect();
        let mut request = Self {
            verb: Verb::Get,
            path: head.uri.path().to_owned(),
            target: Target::parse(head.uri.path()),
            query,
            headers: head.headers.clone(),
            at: Instant::now(),
        };
        let collection = request.target.as_ref().is_some_and(|target| target.name.is_none());
        request.verb = match head.method.as_str() {
            "GET" if collection && request.flag("watch") == Some(true) => Verb::Watch,
            "GET" if collection => Verb::List,
            "GET" => Verb::Get,
            "POST" => Verb::Create,
            "PUT" => Verb::Update,
            "PATCH" => Verb::Patch,
            "DELETE" => Verb::Delete,
            _ => return None,
        };
        Some(request)
    }
}

impl Target {
    /// `plural.group`, as the API server's messages name a type.
    pub(crate) fn type_name(&self) -> String {
        if self.group.is_empty() { self.plural.clone() } else { format!("{}.{}", self.plural, self.group) }
    }

    fn parse(path: &str) -> Option<Self> {
        let parts: Vec<&str> = path.trim_matches('/').split('/').collect();
        let (group, version, rest) = match parts.as_slice() {
            ["api", version, rest @ ..] => ("", *version, rest),
            ["apis", group, version, rest @ ..] => (*group, *version, rest),
            _ => return None,
        };
        let (namespace, rest) = match rest {
            ["namespaces", _, "status" | "finalize"] => (None, rest),
            ["namespaces", namespace, inner @ ..] if !inner.is_empty() => (Some(*namespace), inner),
            _ => (None, rest),
        };
        let decode = |part: &str| percent_encoding::percent_decode_str(part).decode_utf8_lossy().into_owned();
        Some(Self {
            group: group.to_owned(),
            version: version.to_owned(),
            plural: (*rest.first()?).to_owned(),
            namespace: namespace.map(decode),
            name: rest.get(1).copied().map(decode),
            subresource: (rest.len() > 2).then(|| rest[2..].join("/")),
        })
    }
}
