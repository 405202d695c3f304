/// What a [`Decoder`](crate::Decoder) reads.
#[derive(Clone, Debug, Default)]
pub struct DecoderOptions {
    /// Filled in where an object has none. Empty leaves objects as they are.
    pub api_version: String,
    /// Filled in where an object has none. Empty leaves objects as they are.
    pub kind: String,
    /// Keep `metadata.managedFields`. Otherwise it is skipped unread.
    pub managed_fields: bool,
    /// The objects are `PartialObjectMetadata`. They get the real `apiVersion` and `kind` all the same.
    pub metadata_only: bool,
}
