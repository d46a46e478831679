//! A [`Numcodec`] as zarrs runs it, stopping at a chunk's size.

use std::borrow::Cow;
use std::sync::Arc;

use once_cell::race::OnceBox;
use serde_json::Value;
use zarrs::metadata::Configuration;
use zarrs::metadata::v2::MetadataV2;
use zarrs::metadata::v3::MetadataV3;
use zarrs::plugin::{ExtensionName, PluginCreateError, ZarrVersion};
use zarrs_codec::{
    ArrayBytesRaw, BytesRepresentation, BytesToBytesCodecTraits, Codec, CodecError, CodecMetadataOptions, CodecOptions,
    CodecRuntimePluginV2, CodecRuntimePluginV3, CodecTraits, PartialDecoderCapability, PartialEncoderCapability,
    RecommendedConcurrency,
};

use super::numcodecs::Numcodec;

/// Its configuration has numcodecs' id in `codec`, and that codec's own configuration in `settings`.
pub(super) const NAME: &str = "epifeed.numcodec";

pub(super) fn register() {
    static REGISTERED: OnceBox<()> = OnceBox::new();
    REGISTERED.get_or_init(|| {
        let is_ours = |name: &str| name == NAME;
        let v2 = |metadata: &MetadataV2| create(Some(metadata.configuration()));
        let v3 = |metadata: &MetadataV3| create(metadata.configuration());
        zarrs_codec::register_codec_v2(CodecRuntimePluginV2::new(is_ours, v2));
        zarrs_codec::register_codec_v3(CodecRuntimePluginV3::new(is_ours, v3));
        Box::new(())
    });
}

fn create(configuration: Option<&Configuration>) -> Result<Codec, PluginCreateError> {
    let codec = configuration.and_then(|configuration| {
        let codec = Numcodec::new(configuration.get("codec").and_then(Value::as_str)?, configuration.get("settings")?)?;
        Some(Bounded { codec, configuration: configuration.clone() })
    });
    let codec = codec.ok_or_else(|| PluginCreateError::Other(format!("{NAME} names no codec")))?;
    Ok(Codec::BytesToBytes(Arc::new(codec)))
}

#[derive(Debug)]
struct Bounded {
    codec: Numcodec,
    /// zarrs makes the codecs within a shard anew from this.
    configuration: Configuration,
}

impl ExtensionName for Bounded {
    fn name(&self, _: ZarrVersion) -> Option<Cow<'static, str>> {
        Some(NAME.into())
    }
}

impl CodecTraits for Bounded {
    fn as_any(&self) -> &dyn std::any::Any {
        self
    }

    fn configuration(&self, _: ZarrVersion, _: &CodecMetadataOptions) -> Option<Configuration> {
        Some(self.configuration.clone())
    }

    fn partial_decoder_capability(&self) -> PartialDecoderCapability {
        PartialDecoderCapability { partial_read: false, partial_decode: false }
    }

    fn partial_encoder_capability(&self) -> PartialEncoderCapability {
        PartialEncoderCapability { partial_encode: false }
    }
}

impl BytesToBytesCodecTraits for Bounded {
    fn into_dyn(self: Arc<Self>) -> Arc<dyn BytesToBytesCodecTraits> {
        self
    }

    fn recommended_concurrency(&self, _: &BytesRepresentation) -> Result<RecommendedConcurrency, CodecError> {
        Ok(RecommendedConcurrency::new_maximum(1))
    }

    fn encoded_representation(&self, decoded: &BytesRepresentation) -> BytesRepresentation {
        decoded.size().map_or(BytesRepresentation::UnboundedSize, |size| {
            BytesRepresentation::BoundedSize(self.codec.stored_bound(size))
        })
    }

    fn encode<'a>(&self, _: ArrayBytesRaw<'a>, _: &CodecOptions) -> Result<ArrayBytesRaw<'a>, CodecError> {
        Err("this codec only decodes".into())
    }

    fn decode<'a>(
        &self,
        stored: ArrayBytesRaw<'a>,
        decoded: &BytesRepresentation,
        _: &CodecOptions,
    ) -> Result<ArrayBytesRaw<'a>, CodecError> {
        let most = decoded.size().unwrap_or(u64::MAX).min(super::array::MAX_CHUNK_BYTES) as usize;
        self.codec.decode(stored, most).map_err(CodecError::Other)
    }
}
