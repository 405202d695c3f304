# docker build --target webapp --tag webapp-operator .    for crates/informer/examples/webapp/manifest.yaml
# docker build --target recorder --tag kubectl-deltas .   for deploy/recorder.yaml

FROM rust:1.95-bookworm AS source
WORKDIR /source
COPY . .

FROM source AS build-webapp
RUN cargo build --locked --release --package kube-informer --example webapp

FROM source AS build-recorder
RUN cargo build --locked --release --package kubectl-deltas --bin kubectl-deltas

# The same Debian as above, so that the C library fits.
FROM debian:bookworm-slim AS runtime
USER 65532:65532

FROM runtime AS webapp
COPY --from=build-webapp /source/target/release/examples/webapp /usr/local/bin/
ENTRYPOINT ["webapp"]

FROM runtime AS recorder
COPY --from=build-recorder /source/target/release/kubectl-deltas /usr/local/bin/
ENTRYPOINT ["kubectl-deltas"]
