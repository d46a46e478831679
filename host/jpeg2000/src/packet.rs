//! Annex B: a packet, which holds all blocks of one resolution of one component.

use super::block::CodedBand;

/// The bits that a block's length has before the header asks for more.
const LENGTH_BITS: u32 = 3;

pub(super) fn write(bands: &[CodedBand], out: &mut Vec<u8>) {
    let mut header = Header { out, free_bits: 0 };
    // The packet is not empty.
    header.put(1, 1);
    for band in bands {
        let tree = |leaf: &dyn Fn(u32) -> u32| {
            TagTree::new(band.blocks.iter().map(|block| leaf(block.planes)).collect(), band.blocks_across)
        };
        // A block of zeros is put off to a second layer, which never comes.
        let mut first_layers = tree(&|planes| u32::from(planes == 0));
        let mut empty_planes = tree(&|planes| band.most_planes - planes);
        for (at, block) in band.blocks.iter().enumerate() {
            first_layers.tell(at, 1, &mut header);
            if block.planes > 0 {
                empty_planes.tell(at, u32::MAX, &mut header);
                header.put_extent(3 * block.planes - 2, block.bytes.len() as u32);
            }
        }
    }
    if out.last() == Some(&0xff) {
        out.push(0);
    }
    bands.iter().flat_map(|band| &band.blocks).for_each(|block| out.extend(&block.bytes));
}

struct Header<'a> {
    out: &'a mut Vec<u8>,
    free_bits: u32,
}

impl Header<'_> {
    /// A byte after 0xff holds 7 bits, so that no marker appears. No packet ends in 0xff.
    fn put(&mut self, value: u32, bits: u32) {
        for bit in (0..bits).rev() {
            if self.free_bits == 0 {
                self.free_bits = if self.out.last() == Some(&0xff) { 7 } else { 8 };
                self.out.push(0);
            }
            self.free_bits -= 1;
            let last = self.out.len() - 1;
            self.out[last] |= ((value >> bit & 1) << self.free_bits) as u8;
        }
    }

    /// Table B.4, without the code for 2 passes: whole planes never come to that.
    fn put_extent(&mut self, passes: u32, length: u32) {
        match passes {
            0..2 => self.put(0, 1),
            2..6 => self.put(0b11 << 2 | (passes - 3), 4),
            6..37 => self.put(0b1111 << 5 | (passes - 6), 9),
            _ => self.put(0x1ff << 7 | (passes - 37), 16),
        }
        let bits = LENGTH_BITS + passes.ilog2();
        let more = (u32::BITS - length.leading_zeros()).saturating_sub(bits);
        self.put(u32::MAX << 1, more + 1);
        self.put(length, bits + more);
    }
}

/// Codes a grid of numbers through the minima of ever larger squares.
struct TagTree {
    /// From the leaves to the root, each with its width.
    levels: Vec<(Vec<Node>, usize)>,
}

#[derive(Clone, Copy)]
struct Node {
    value: u32,
    /// What the decoder knows the value to be at least.
    floor: u32,
    told: bool,
}

impl TagTree {
    fn new(leaves: Vec<u32>, width: usize) -> Self {
        let node = |value| Node { value, floor: 0, told: false };
        let mut levels = vec![(leaves.into_iter().map(node).collect::<Vec<_>>(), width)];
        while let Some((children, width)) = levels.last().filter(|(nodes, _)| nodes.len() > 1) {
            let across = width.div_ceil(2);
            let mut parents = vec![node(u32::MAX); across * (children.len() / width).div_ceil(2)];
            for (at, child) in children.iter().enumerate() {
                let parent = &mut parents[at / width / 2 * across + at % width / 2];
                parent.value = parent.value.min(child.value);
            }
            levels.push((parents, across));
        }
        Self { levels }
    }

    /// Tells a leaf's value, or that it is `limit` or more.
    fn tell(&mut self, leaf: usize, limit: u32, header: &mut Header) {
        let y = leaf / self.levels[0].1;
        let x = leaf % self.levels[0].1;
        let mut floor = 0;
        for (level, (nodes, width)) in self.levels.iter_mut().enumerate().rev() {
            let node = &mut nodes[(y >> level) * *width + (x >> level)];
            let known = floor.max(node.floor);
            floor = node.value.min(limit);
            header.put(0, floor - known);
            if node.value < limit && !node.told {
                header.put(1, 1);
            }
            node.floor = floor;
            node.told = node.value < limit;
        }
    }
}
