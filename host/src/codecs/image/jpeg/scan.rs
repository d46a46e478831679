//! Following the Huffman codes of a sequential scan, to find where they end (ITU-T T.81, annex F).
//!
//! Bytes after that end may be a camera's padding. They may also be the rest of a picture whose codes were thrown out
//! of step by damage, and libjpeg gives the same warning for both.

use super::segments::{HUFFMAN_TABLES, SCAN, segments};

/// So few bytes tell nothing: libjpeg itself often overlooks them, as it reads ahead.
const FEW_BYTES: usize = 4;
const AC_CLASS: u8 = 0x10;

#[derive(Clone)]
struct Table {
    /// How many codes there are of each length, from one bit to 16.
    counts: [u8; 16],
    symbols: Vec<u8>,
}

/// By the byte that holds a table's class and number.
pub(super) struct Tables([Option<Table>; 20]);

impl Tables {
    /// Motion JPEG leaves these out. libjpeg writes them into every picture that it does not optimise.
    pub fn standard() -> Option<Self> {
        let format = turbojpeg::PixelFormat::RGB;
        let pixel = turbojpeg::Image { pixels: &[0_u8; 3][..], width: 1, pitch: 3, height: 1, format };
        let file = turbojpeg::compress(pixel, 50, turbojpeg::Subsamp::None).ok()?;
        let mut tables = Self(Default::default());
        for segment in segments(&file, SCAN).filter(|segment| segment.marker == HUFFMAN_TABLES) {
            tables.define(segment.body?)?;
        }
        Some(tables)
    }

    pub fn define(&mut self, mut body: &[u8]) -> Option<()> {
        while let Some((&id, rest)) = body.split_first() {
            let (&counts, rest) = rest.split_first_chunk::<16>()?;
            let (symbols, rest) = rest.split_at_checked(counts.iter().copied().map(usize::from).sum())?;
            *self.0.get_mut(usize::from(id))? = Some(Table { counts, symbols: symbols.to_vec() });
            body = rest;
        }
        Some(())
    }

    fn get(&self, id: u8) -> Option<Table> {
        self.0.get(usize::from(id))?.clone()
    }
}

/// One component's part of a minimum coded unit (MCU).
struct Component {
    blocks: usize,
    dc: Table,
    ac: Table,
}

pub(super) struct Scan {
    components: Vec<Component>,
    mcus_left: usize,
    mcus_an_interval: usize,
    has_every_component: bool,
    /// Whether the latest interval ended as an encoder ends one.
    is_padded: bool,
}

impl Scan {
    /// From the bodies of the frame's and the scan's headers. A `restart_interval` of 0 is none.
    pub fn new(frame: &[u8], header: &[u8], tables: &Tables, restart_interval: u16) -> Option<Self> {
        let height = usize::from(u16::from_be_bytes(*frame.get(1..)?.first_chunk::<2>()?));
        let width = usize::from(u16::from_be_bytes(*frame.get(3..)?.first_chunk::<2>()?));
        let in_frame = frame.get(6..)?.as_chunks::<3>().0;
        let in_scan = header.get(1..)?.as_chunks::<2>().0.get(..usize::from(header[0]))?;
        let across = |component: &[u8; 3]| usize::from(component[1] >> 4);
        let down = |component: &[u8; 3]| usize::from(component[1] & 15);
        let mcu_width = 8 * in_frame.iter().map(across).max().filter(|&most| most > 0)?;
        let mcu_height = 8 * in_frame.iter().map(down).max().filter(|&most| most > 0)?;

        let mut mcus = width.div_ceil(mcu_width) * height.div_ceil(mcu_height);
        let mut components = Vec::new();
        for &[id, numbers] in in_scan {
            let own = in_frame.iter().find(|component| component[0] == id)?;
            let mut blocks = across(own) * down(own);
            if blocks == 0 {
                return None;
            }
            // A component that is alone in its scan comes block by block.
            if in_scan.len() == 1 {
                blocks = 1;
                mcus = (width * across(own)).div_ceil(mcu_width) * (height * down(own)).div_ceil(mcu_height);
            }
            let dc = tables.get(numbers >> 4)?;
            let ac = tables.get(AC_CLASS | (numbers & 15))?;
            components.push(Component { blocks, dc, ac });
        }
        let mcus_an_interval = if restart_interval == 0 { mcus } else { usize::from(restart_interval) };
        let has_every_component = in_scan.len() == in_frame.len();
        (!components.is_empty()).then_some(Self {
            components,
            mcus_left: mcus,
            mcus_an_interval,
            has_every_component,
            is_padded: false,
        })
    }

    /// Whether the intervals so far hold all of the picture.
    pub fn is_whole_picture(&self) -> bool {
        self.has_every_component && self.mcus_left == 0 && self.is_padded
    }

    /// The next restart interval's bytes without the spare ones. Nothing, if they show signs of damage.
    pub fn next_interval<'a>(&mut self, coded: &'a [u8]) -> Option<&'a [u8]> {
        let mcus = self.mcus_an_interval.min(self.mcus_left);
        self.mcus_left -= mcus;
        let mut bits = Bits { rest: coded, byte: 0, left: 0 };
        for _ in 0..mcus {
            self.skip_mcu(&mut bits)?;
        }
        self.is_padded = bits.is_at_padding();
        let (used, spare) = coded.split_at(coded.len() - bits.rest.len());
        let is_sound = match spare.first() {
            // Filler that begins well before the codes end has taken the place of some.
            Some(&filler) if spare.iter().all(|&byte| byte == filler) => !used.ends_with(&[filler; FEW_BYTES]),
            _ => spare.len() <= FEW_BYTES || (self.is_padded && !self.goes_on(bits)),
        };
        is_sound.then_some(used)
    }

    /// Whether the rest is whole MCUs too, but for final zeros. Huffman codes fall back into step soon after damage.
    fn goes_on(&self, mut bits: Bits) -> bool {
        let zeros = bits.rest.iter().rev().take_while(|&&byte| byte == 0).count();
        while self.skip_mcu(&mut bits).is_some() {
            if [0, zeros].contains(&bits.rest.len()) && bits.is_at_padding() {
                return true;
            }
        }
        false
    }

    fn skip_mcu(&self, bits: &mut Bits) -> Option<()> {
        for component in &self.components {
            for _ in 0..component.blocks {
                component.skip_block(bits)?;
            }
        }
        Some(())
    }
}

impl Component {
    fn skip_block(&self, bits: &mut Bits) -> Option<()> {
        let size = bits.symbol(&self.dc)?;
        bits.skip(size)?;
        let mut coefficients = 1;
        while coefficients < 64 {
            // The high half counts zeros, and the low half the bits of the coefficient after them.
            let symbol = bits.symbol(&self.ac)?;
            if symbol == 0 {
                break;
            }
            coefficients += (symbol >> 4) + 1;
            bits.skip(symbol & 15)?;
        }
        (coefficients <= 64).then_some(())
    }
}

struct Bits<'a> {
    rest: &'a [u8],
    byte: u8,
    /// The bits of `byte` that are still to be read.
    left: u32,
}

impl Bits<'_> {
    fn bit(&mut self) -> Option<usize> {
        if self.left == 0 {
            self.byte = *self.rest.first()?;
            // A zero follows each 255.
            self.rest = self.rest.get(if self.byte == 0xff { 2 } else { 1 }..)?;
            self.left = 8;
        }
        self.left -= 1;
        Some(usize::from((self.byte >> self.left) & 1))
    }

    fn skip(&mut self, count: u8) -> Option<()> {
        (0..count).try_for_each(|_| self.bit().map(drop))
    }

    fn symbol(&mut self, table: &Table) -> Option<u8> {
        // Codes of one length are consecutive numbers, so it is enough to know how far past the first one is.
        let mut past_first = 0;
        let mut shorter = 0;
        for count in table.counts.map(usize::from) {
            past_first = 2 * past_first + self.bit()?;
            if past_first < count {
                return table.symbols.get(shorter + past_first).copied();
            }
            past_first -= count;
            shorter += count;
        }
        None
    }

    /// An encoder fills its last byte with ones.
    fn is_at_padding(&self) -> bool {
        self.byte.trailing_ones() >= self.left
    }
}
