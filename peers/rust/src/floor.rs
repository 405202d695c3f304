//! The least that a sync can cost: the Pods fetched as our informer fetches them, and the bytes dropped.
//!
//! It reads only what it needs to find the end, and not with our framer, whose cost must count against us.

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use http_body_util::BodyExt;
use kube::Client;
use kube::client::Body;
use kube_informer::Cluster;
use serde_json::json;

use crate::session::{self, report};
use crate::{Args, PAGE};

/// A list's continue token lies within this many bytes of its start.
const HEAD: usize = 2048;

pub(crate) async fn run(args: &Args) -> Result<()> {
    ensure!(!args.gzip, "the floor has no gzip");
    let mut commands = session::commands();
    let client = Cluster::infer().await?.client();
    // In a task, like a Reflector. On the main thread each chunk would cost a wake-up more.
    let fetching = match (args.list, args.paged) {
        (false, false) => tokio::spawn(streaming_list(client, args.objects)),
        (_, paged) => tokio::spawn(list(client, paged)),
    };
    report(json!({"bytes": fetching.await??}));
    commands.recv().await;
    Ok(())
}

async fn get(client: &Client, query: &str) -> Result<Body> {
    let request = http::Request::get(format!("/api/v1/pods?{query}"));
    let request = request.header("accept", "application/vnd.kubernetes.protobuf");
    let response = client.send(request.body(Body::empty())?).await?;
    ensure!(response.status().is_success(), "the server answers {}", response.status());
    Ok(response.into_body())
}

async fn chunk(body: &mut Body) -> Result<Option<Bytes>> {
    Ok(body.frame().await.transpose()?.map(|frame| frame.into_data().unwrap_or_default()))
}

/// Hops from each event's length to the next, as far as the bookmark that follows the Pods.
async fn streaming_list(client: Client, pods: u64) -> Result<usize> {
    let query =
        "watch=true&sendInitialEvents=true&resourceVersionMatch=NotOlderThan&allowWatchBookmarks=true";
    let mut body = get(&client, query).await?;
    let (mut bytes, mut events, mut next, mut length) = (0, 0, 0, Vec::new());
    while events <= pods {
        let chunk = chunk(&mut body).await?.context("the streaming list ended early")?;
        while let Some(byte) = chunk.get(next - bytes) {
            length.push(*byte);
            next += 1;
            if let Ok(whole) = length[..].try_into() {
                (next, events) = (next + u32::from_be_bytes(whole) as usize, events + 1);
                length.clear();
            }
        }
        bytes += chunk.len();
    }
    Ok(bytes)
}

async fn list(client: Client, paged: bool) -> Result<usize> {
    let (mut bytes, mut query) = (0, if paged { format!("limit={PAGE}") } else { String::new() });
    loop {
        let (mut body, mut head) = (get(&client, &query).await?, Vec::new());
        while let Some(chunk) = chunk(&mut body).await? {
            head.extend_from_slice(&chunk[..chunk.len().min(HEAD - head.len())]);
            bytes += chunk.len();
        }
        // After the magic number: the envelope's list, its metadata, and their token.
        let token = head.get(4..).and_then(|envelope| [2, 1, 3].into_iter().try_fold(envelope, field));
        match str::from_utf8(token.context("the server's answer is no protobuf list")?)? {
            "" => return Ok(bytes),
            token => query = format!("limit={PAGE}&continue={token}"),
        }
    }
}

/// As much of a field as `message` has. Those before it must be strings or messages too.
fn field(mut message: &[u8], number: u8) -> Option<&[u8]> {
    loop {
        let (tag, rest) = message.split_first()?;
        let (varint, rest) = rest.split_at(rest.iter().position(|byte| *byte < 0x80)? + 1);
        let length = varint.iter().rev().fold(0, |length, byte| length << 7 | usize::from(byte & 0x7f));
        let (value, rest) = rest.split_at(length.min(rest.len()));
        if tag >> 3 == number {
            return Some(value);
        }
        message = rest;
    }
}
