//! One process's share of a collection.

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Shard {
    pub(crate) index: u32,
    pub(crate) count: u32,
    pub(crate) by_namespace: bool,
}

impl Shard {
    pub(super) fn validate(self) -> Result<(), String> {
        let Self { index, count, .. } = self;
        if index >= count {
            return Err(format!("there is no shard {index} among {count}, which are numbered from 0"));
        }
        Ok(())
    }

    pub(crate) fn holds(self, namespace: &str, uid: &str) -> bool {
        self.covers(fnv1a(if self.by_namespace { namespace } else { uid }))
    }

    /// Shards are equal half-open ranges of the hash, as a server's `shardRange` selects them.
    fn covers(self, hash: u64) -> bool {
        let bound = |index: u32| (u128::from(index) << 64) / u128::from(self.count);
        (bound(self.index)..bound(self.index + 1)).contains(&u128::from(hash))
    }
}

fn fnv1a(text: &str) -> u64 {
    let mut hasher = fnv::FnvHasher::default();
    std::hash::Hasher::write(&mut hasher, text.as_bytes());
    std::hash::Hasher::finish(&hasher)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_hash_is_64_bit_fnv_1a() {
        assert_eq!(fnv1a(""), 0xcbf2_9ce4_8422_2325);
        assert_eq!(fnv1a("foobar"), 0x8594_4171_f739_67e8);
    }

    #[test]
    fn each_hash_belongs_to_exactly_one_shard() {
        let owners = |hash, count| {
            (0..count)
                .filter(|&index| Shard { index, count, by_namespace: false }.covers(hash))
                .collect::<Vec<_>>()
        };
        assert_eq!(owners(0x7fff_ffff_ffff_ffff, 2), [0]);
        assert_eq!(owners(0x8000_0000_0000_0000, 2), [1]);
        for count in [1, 3, 7, 100] {
            assert_eq!(owners(0, count), [0]);
            assert_eq!(owners(u64::MAX, count), [count - 1]);
            for hash in [u64::MAX / 3 - 1, u64::MAX / 3, u64::MAX / 3 + 1] {
                assert_eq!(owners(hash, count).len(), 1);
            }
        }
    }
}
