//! Annex C: the MQ coder, an adaptive binary arithmetic coder.

use std::hint::select_unpredictable;

pub(super) const CONTEXTS: usize = 19;

/// Table C.2: the chance of the less probable bit, and the next state after the more and after the less probable one.
#[rustfmt::skip]
const STATES: [(u16, u8, u8); 47] = [
    (0x5601, 1, 1), (0x3401, 2, 6), (0x1801, 3, 9), (0x0ac1, 4, 12), (0x0521, 5, 29), (0x0221, 38, 33),
    (0x5601, 7, 6), (0x5401, 8, 14), (0x4801, 9, 14), (0x3801, 10, 14), (0x3001, 11, 17), (0x2401, 12, 18),
    (0x1c01, 13, 20), (0x1601, 29, 21), (0x5601, 15, 14), (0x5401, 16, 14), (0x5101, 17, 15), (0x4801, 18, 16),
    (0x3801, 19, 17), (0x3401, 20, 18), (0x3001, 21, 19), (0x2801, 22, 19), (0x2401, 23, 20), (0x2201, 24, 21),
    (0x1c01, 25, 22), (0x1801, 26, 23), (0x1601, 27, 24), (0x1401, 28, 25), (0x1201, 29, 26), (0x1101, 30, 27),
    (0x0ac1, 31, 28), (0x09c1, 32, 29), (0x08a1, 33, 30), (0x0521, 34, 31), (0x0441, 35, 32), (0x02a1, 36, 33),
    (0x0221, 37, 34), (0x0141, 38, 35), (0x0111, 39, 36), (0x0085, 40, 37), (0x0049, 41, 38), (0x0025, 42, 39),
    (0x0015, 43, 40), (0x0009, 44, 41), (0x0005, 45, 42), (0x0001, 45, 43), (0x5601, 46, 46),
];
/// In these, the less probable bit becomes the more probable one when it comes.
const SWITCHING_STATES: u64 = 1 | 1 << 6 | 1 << 14;

/// What a context expects next.
#[derive(Clone, Copy)]
#[repr(align(8))]
struct Context {
    chance: u16,
    /// The shifts that bring `chance` back into the interval's range.
    shifts: u8,
    probable: u8,
    /// In `ALL_CONTEXTS`, for a bit that is and is not the more probable one.
    next: [u8; 2],
}

/// By a state's number, doubled, plus the more probable bit. It is padded so that any byte is an index.
static ALL_CONTEXTS: [Context; 256] = {
    let mut all = [Context { chance: 0, shifts: 0, probable: 0, next: [0; 2] }; 256];
    let mut at = 0;
    while at < 2 * STATES.len() {
        let (chance, after_probable, after_other) = STATES[at / 2];
        let probable = at as u8 & 1;
        let switch = (SWITCHING_STATES >> (at / 2)) as u8 & 1;
        let next = [2 * after_probable + probable, 2 * after_other + (probable ^ switch)];
        all[at] = Context { chance, shifts: chance.leading_zeros() as u8, probable, next };
        at += 1;
    }
    all
};

/// A bit, and the number of the context that it is coded in.
#[derive(Clone, Copy, Default)]
pub(super) struct Decision(u8);

impl Decision {
    pub fn new(context: u8, bit: bool) -> Self {
        Self(2 * context + u8::from(bit))
    }
}

pub(super) struct Encoder {
    contexts: [Context; CONTEXTS],
    interval: u32,
    code: u32,
    shifts_to_next_byte: u32,
    /// The first is a stand-in for the byte before the stream.
    bytes: Vec<u8>,
}

impl Encoder {
    pub fn new(states: [u8; CONTEXTS]) -> Self {
        let contexts = states.map(|state| ALL_CONTEXTS[2 * usize::from(state)]);
        Self { contexts, interval: 0x8000, code: 0, shifts_to_next_byte: 12, bytes: vec![0] }
    }

    pub fn put(&mut self, decisions: &[Decision]) {
        let mut interval = self.interval;
        let mut code = self.code;
        let mut until_byte = self.shifts_to_next_byte;
        for &Decision(decision) in decisions {
            let context = &mut self.contexts[usize::from(decision / 2)];
            let chance = u32::from(context.chance);
            let surprise = decision & 1 != context.probable;
            let rest = interval - chance;
            if !surprise & (rest >= 0x8000) {
                interval = rest;
                code += chance;
                continue;
            }
            // The more probable bit gets the larger part of the interval.
            let takes_rest = surprise == (rest < chance);
            code += select_unpredictable(takes_rest, chance, 0);
            interval = select_unpredictable(takes_rest, rest, chance);
            let mut shifts = select_unpredictable(takes_rest, 1 + u32::from(rest < 0x4000), context.shifts.into());
            *context = ALL_CONTEXTS[usize::from(context.next[usize::from(surprise)])];
            interval <<= shifts;
            while shifts >= until_byte {
                shifts -= until_byte;
                (code, until_byte) = put_byte(&mut self.bytes, code << until_byte);
            }
            code <<= shifts;
            until_byte -= shifts;
        }
        self.interval = interval;
        self.code = code;
        self.shifts_to_next_byte = until_byte;
    }

    pub fn finish(mut self) -> Vec<u8> {
        let ones = self.code | 0xffff;
        let code = if ones >= self.code + self.interval { ones - 0x8000 } else { ones };
        let (code, shifts) = put_byte(&mut self.bytes, code << self.shifts_to_next_byte);
        put_byte(&mut self.bytes, code << shifts);
        self.bytes.pop_if(|last| *last == 0xff);
        self.bytes.remove(0);
        self.bytes
    }
}

/// Returns the rest of the code, and the byte's bits: 7 after 0xff, so that a carry stops there and no marker appears.
fn put_byte(bytes: &mut Vec<u8>, mut code: u32) -> (u32, u32) {
    const CARRY_BIT: u32 = 27;
    let last = bytes.last_mut().expect("it starts with one");
    if *last != 0xff {
        *last += (code >> CARRY_BIT) as u8;
        code &= (1 << CARRY_BIT) - 1;
    }
    let bits = if *last == 0xff { 7 } else { 8 };
    bytes.push((code >> (CARRY_BIT - bits)) as u8);
    (code & ((1 << (CARRY_BIT - bits)) - 1), bits)
}
