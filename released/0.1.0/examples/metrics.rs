//! Serves `/metrics` for Prometheus and `/readyz` for a readiness probe, on the address given as the
//! argument or else on 127.0.0.1:9090.

use axum::Router;
use axum::http::StatusCode;
use axum::routing::get;
use k8s_openapi::api::core::v1::ConfigMap;
use kube_informer::Cluster;
use metrics_exporter_prometheus::PrometheusBuilder;

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    // An informer takes its counters when it starts, so the recorder comes first.
    let prometheus = PrometheusBuilder::new().install_recorder()?;
    let config_maps = Cluster::infer().await?.informer::<ConfigMap>().start();

    let readyz = async move || {
        let status = config_maps.status();
        let code = if status.is_live() { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE };
        (code, format!("{status}\n"))
    };
    let routes =
        Router::new().route("/metrics", get(async move || prometheus.render())).route("/readyz", get(readyz));

    let address = std::env::args().nth(1).unwrap_or_else(|| "127.0.0.1:9090".to_owned());
    let listener = tokio::net::TcpListener::bind(address).await?;
    println!("serving on http://{}", listener.local_addr()?);
    Ok(axum::serve(listener, routes).await?)
}
