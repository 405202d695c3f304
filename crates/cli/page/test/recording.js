// Writes recordings for the tests, with exact times.

/** @typedef {Record<string, any>} Fields */

export const START = Date.parse("2026-01-05T10:00:00Z");

const TYPES = [
  ["", "ConfigMap", "configmaps"],
  ["", "Event", "events"],
  ["", "Node", "nodes"],
  ["", "Pod", "pods"],
  ["", "Secret", "secrets"],
  ["apps", "Deployment", "deployments"],
  ["apps", "ReplicaSet", "replicasets"],
  ["example.com", "Database", "databases"],
].map(([group, kind, plural]) => ({ group, version: "v1", kind, plural, namespaced: kind !== "Node" }));

/**
 * The `fieldsV1` of a manager who owns all of a value.
 * @param {any} value
 * @returns {Fields}
 */
function fieldSet(value) {
  if (Array.isArray(value)) {
    const named = value.filter((item) => item.name);
    return Object.fromEntries(named.map((item) => [`k:${JSON.stringify({ name: item.name })}`, fieldSet(item)]));
  }
  const fields = typeof value === "object" ? Object.entries(value) : [];
  return Object.fromEntries(fields.map(([name, below]) => [`f:${name}`, fieldSet(below)]));
}

/** Objects are named as `Kind/name`, and are in the namespace `shop`. Times are seconds after 10:00. */
export class Recording {
  /** @type {Map<string, Fields>} */
  #objects = new Map();
  /** @type {string[]} */
  lines = [JSON.stringify({ format: "kubectl-deltas-recording", version: 1 }), JSON.stringify({ run: TYPES })];

  /** @param {Record<string, Fields>} firstList */
  constructor(firstList = {}) {
    this.note(0, "ConfigMap", "started");
    for (const [target, fields] of Object.entries(firstList)) this.write(0, "installer", target, fields, "Replaced");
    for (const { kind } of TYPES) this.note(0, kind, "listed");
  }

  /**
   * @param {number} second
   * @param {string} kind
   * @param {Fields} rest
   */
  #pop(second, kind, rest) {
    const time = new Date(START + Math.round(second * 1000)).toISOString();
    const resource = TYPES.findIndex((type) => type.kind === kind);
    this.lines.push(JSON.stringify({ pop: { time, resource, key: "", initial: false, deltas: [], ...rest } }));
  }

  /**
   * @param {number} second
   * @param {Fields} object
   * @param {Fields} delta
   */
  #change(second, object, delta) {
    const key = [object.metadata.namespace, object.metadata.name].filter(Boolean).join("/");
    this.#pop(second, object.kind, { key, initial: delta.type === "Replaced", deltas: [{ ...delta, object }] });
  }

  /**
   * @param {number} second
   * @param {string} kind
   * @param {string} is
   */
  note(second, kind, is) {
    const scope = is === "started" && { scope: JSON.stringify(["", [], ["", ""], false, null]), resumed: false };
    this.#pop(second, kind, { note: { is, ...scope } });
  }

  /**
   * Adds an object, or replaces its top-level fields. The writer comes to own all of it.
   * @param {number} second
   * @param {string} manager
   * @param {string} target
   * @param {Fields} fields
   */
  write(second, manager, target, fields, type = this.#objects.has(target) ? "Updated" : "Added") {
    const [kind, ...name] = target.split("/");
    const { group, namespaced } = TYPES.filter((it) => it.kind === kind)[0];
    const old = this.#objects.get(target);
    const time = new Date(START + second * 1000).toISOString().replace(/\.\d+/, "");
    const metadata = {
      name: name.join("/"),
      namespace: namespaced ? "shop" : undefined,
      uid: `uid-${this.lines.length}`,
      ...old?.metadata,
      ...fields.metadata,
      resourceVersion: String(this.lines.length),
      managedFields: [{ manager, operation: "Update", time, fieldsV1: fieldSet({ ...fields, metadata: {} }) }],
    };
    const object = { apiVersion: group ? `${group}/v1` : "v1", kind, ...old, ...fields, metadata };
    this.#objects.set(target, object);
    this.#change(second, object, { type });
  }

  /**
   * @param {number} second
   * @param {string} target
   */
  delete(second, target, tombstone = false) {
    this.#change(second, this.#objects.get(target) ?? {}, { type: "Deleted", tombstone, mayHaveLeft: false });
    this.#objects.delete(target);
  }

  /**
   * For an owner or an Event's object.
   * @param {string} target
   */
  reference(target) {
    const { apiVersion, kind, metadata } = this.#objects.get(target) ?? {};
    return { apiVersion, kind, namespace: metadata.namespace, name: metadata.name, uid: metadata.uid };
  }

  /** @param {string[]} owners */
  ownedBy(...owners) {
    return { metadata: { ownerReferences: owners.map((owner) => this.reference(owner)) } };
  }

  /**
   * @param {number} second
   * @param {Fields} involvedObject
   * @param {string} reason
   * @param {string} message
   */
  warn(second, involvedObject, reason, message, type = "Warning") {
    this.write(second, "kubelet", `Event/e${this.lines.length}`, { involvedObject, type, reason, message });
  }

  toString() {
    return `${this.lines.join("\n")}\n`;
  }
}

/** A bad image, a fight, a loop, deletes in an outage, and a delete that hangs. */
export function incident() {
  /** @type {(image: string, replicas?: number) => Fields} */
  const web = (image, replicas = 2) => ({
    spec: { replicas, template: { spec: { containers: [{ name: "app", image }] } } },
  });
  const tenants = [0, 1, 2].map((number) => `ConfigMap/tenant-${number}`);
  const recording = new Recording({
    "Deployment/web": web("app:1"),
    "Deployment/worker": web("worker:1"),
    "ConfigMap/settings": { data: { pool: "20", region: "north" } },
    "ConfigMap/quiet": { data: { note: "undisturbed" } },
    "Database/orders": { metadata: { finalizers: ["example.com/backup"] } },
    ...Object.fromEntries(tenants.map((tenant) => [tenant, {}])),
  });
  recording.write(5, "alice", "ConfigMap/settings", { data: { pool: "2", region: "north" } });
  recording.write(10, "helm", "Deployment/web", web("app:2-tpyo"));
  // Each kind has its own watch, so a child may come first.
  const owner = { apiVersion: "apps/v1", kind: "ReplicaSet", name: "web-2", uid: "uid-of-web-2", controller: true };
  recording.write(11, "kube-controller-manager", "Pod/web-2-a", { metadata: { ownerReferences: [owner] } });
  const { metadata } = recording.ownedBy("Deployment/web");
  recording.write(11, "kube-controller-manager", "ReplicaSet/web-2", { metadata: { ...metadata, uid: owner.uid } });
  recording.warn(12, recording.reference("Pod/web-2-a"), "Scheduled", "assigned to node-1", "Normal");
  const state = { waiting: { reason: "ImagePullBackOff" } };
  recording.write(14, "kubelet", "Pod/web-2-a", { status: { containerStatuses: [{ name: "app", state }] } });
  recording.warn(18, recording.reference("Pod/web-2-a"), "Failed", "image not found");
  [4, 2, 5, 2].forEach((replicas, at) => {
    recording.write(20 + at / 10, replicas === 2 ? "argo" : "keda", "Deployment/worker", web("worker:1", replicas));
  });
  for (let at = 0; at < 20; at++) recording.write(30 + at / 4, "operator", "Database/orders", { status: { at } });
  recording.note(40, "ConfigMap", "stale");
  recording.note(50, "ConfigMap", "live");
  for (const tenant of tenants) recording.delete(50, tenant, true);
  recording.write(55, "alice", "ConfigMap/settings", { data: { pool: "30", region: "south" } });
  recording.write(58, "operator", "Database/orders", { metadata: { deletionTimestamp: "2026-01-05T10:00:58Z" } });
  recording.note(60, "ConfigMap", "stopped");
  return recording;
}
