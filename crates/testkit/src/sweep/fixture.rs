//! A server in the same state for each run.

use std::cell::RefCell;

use http::Method;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use serde::Deserialize;
use serde_json::json;

use super::api::{self, Api};
use super::manifest::Document;
use super::world::World;
use crate::error::Result;
use crate::{Builder, Error, Server};

pub(super) struct Fixture {
    builder: Builder,
    crds: Vec<(Document, CustomResourceDefinition)>,
    namespace: String,
    /// A real server takes seconds to start, so it is tidied and used again.
    spares: RefCell<Vec<Server>>,
    pub(super) is_real: bool,
    pub(super) has_real_collector: bool,
}

impl Fixture {
    pub(super) fn new(mut builder: Builder, crds: Vec<Document>, namespace: &str) -> Result<Self> {
        let (is_real, options) = (builder.is_real()?, builder.options());
        if options.controllers {
            let why =
                "a sweep cannot tell when all of Kubernetes' controllers are done; play their part in steps";
            return Err(Error::Unsupported(why.into()));
        }
        if options.data_dir.is_some() {
            return Err(Error::Unsupported("a sweep needs an empty server, so it takes no data_dir".into()));
        }
        let has_real_collector = is_real && options.garbage_collection;
        if is_real {
            // The cache answers 429 while it fills, and makes each list wait up to 100 ms until it is fresh.
            builder = builder.flag("--watch-cache=false");
        }
        let typed = |document: Document| match CustomResourceDefinition::deserialize(&document.object) {
            Ok(crd) => Ok((document, crd)),
            Err(cause) => Err(document.mistake(cause)),
        };
        let crds = crds.into_iter().map(typed).collect::<Result<_>>()?;
        Ok(Self {
            builder,
            crds,
            namespace: namespace.to_owned(),
            spares: RefCell::default(),
            is_real,
            has_real_collector,
        })
    }

    pub(super) async fn take(&self) -> Result<Server> {
        if let Some(server) = self.spares.borrow_mut().pop() {
            return Ok(server);
        }
        let server = self.builder.clone().start().await?;
        for (document, crd) in &self.crds {
            server.install_crd(crd).await.map_err(|error| match error {
                Error::Kube(kube::Error::Api(status)) => document.mistake(&status.message),
                other => other,
            })?;
        }
        if self.namespace != "default" {
            let namespace =
                json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": self.namespace}});
            let (head, body) = api::request(Method::POST, "/api/v1/namespaces", &namespace)?;
            let answer = Api::new(server.config())?.pass(head, body).await?;
            if let Some(why) = api::rejection(&answer).filter(|_| answer.status() != 409) {
                return Err(Error::Invalid(format!(
                    "cannot create the namespace {:?}: {why}",
                    self.namespace
                )));
            }
        }
        Ok(server)
    }

    /// A server that cannot be tidied is stopped.
    pub(super) async fn give_back(&self, server: Server, api: &Api, world: World<'_>) {
        if server.is_real() && world.undo(api).await.unwrap_or(false) {
            self.spares.borrow_mut().push(server);
        }
    }
}
