//! A server in the same state for each run.

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;

use super::api::Api;
use super::world::World;
use crate::error::Result;
use crate::{Builder, Error, Server};

pub(super) struct Fixture {
    builder: Builder,
    crds: Vec<CustomResourceDefinition>,
    /// A real server takes seconds to start, so it is tidied and used again.
    spare: Option<Server>,
    pub(super) has_real_collector: bool,
}

impl Fixture {
    pub(super) fn new(mut builder: Builder, crds: Vec<CustomResourceDefinition>) -> Result<Self> {
        let (real, options) = (builder.is_real()?, builder.options());
        if options.controllers {
            let why =
                "a sweep cannot tell when all of Kubernetes' controllers are done; play their part in steps";
            return Err(Error::Unsupported(why.into()));
        }
        if options.data_dir.is_some() {
            return Err(Error::Unsupported("a sweep needs an empty server, so it takes no data_dir".into()));
        }
        let has_real_collector = real && options.garbage_collection;
        if real {
            // The cache answers 429 while it fills, and makes each list wait up to 100 ms until it is fresh.
            builder = builder.flag("--watch-cache=false");
        }
        Ok(Self { builder, crds, spare: None, has_real_collector })
    }

    pub(super) async fn take(&mut self) -> Result<Server> {
        if let Some(server) = self.spare.take() {
            return Ok(server);
        }
        let server = self.builder.clone().start().await?;
        for crd in &self.crds {
            server.install_crd(crd).await?;
        }
        Ok(server)
    }

    pub(super) async fn give_back(&mut self, server: Server, api: &Api, world: World<'_>) -> Result<()> {
        if server.is_real() && world.undo(api).await? {
            self.spare = Some(server);
        }
        Ok(())
    }
}
