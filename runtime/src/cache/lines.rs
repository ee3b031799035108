//! Keeps the Rust lines out of what is compiled, so that moving a kernel costs no compile and a profiler's lines stay true.
//!
//! Each line that a `#line` directive names is replaced by a multiple of [`SPACING`], in the order of first mention. The
//! cubin's DWARF line tables then move between those by operands that are wide enough to be overwritten with the true
//! distances.

use std::fmt::Write;

use elf::ElfBytes;
use elf::endian::LittleEndian;
use rustc_hash::FxHashMap;

/// Half of it still takes three bytes as a signed LEB128, which hold any distance below [`MAX_LINE`].
const SPACING: i64 = 1 << 16;
const MAX_LINE: i64 = 1 << 19;
const MAX_PLACES: usize = (i32::MAX as i64 / SPACING) as usize;

const EXTENDED: u8 = 0;
const END_SEQUENCE: u8 = 1;
const ADVANCE_LINE: u8 = 3;
const FIXED_ADVANCE_PC: u8 = 9;

/// The true line of each stand-in, after zero for the lines before the first directive.
pub(super) struct Lines(Vec<i64>);

impl Lines {
    /// The source with stand-ins, unless it has no directives or is too large for them.
    pub fn take_from(source: &str) -> Option<(String, Lines)> {
        let (mut text, mut lines, mut places, mut file) = (String::new(), vec![0], FxHashMap::default(), "");
        let mut since_directive = 0;
        for row in source.lines() {
            since_directive += 1;
            let Some(directive) = row.strip_prefix("#line ") else {
                (since_directive < SPACING / 4).then(|| writeln!(text, "{row}"))?.ok()?;
                continue;
            };
            let (number, named) = directive.split_at(directive.find(' ').unwrap_or(directive.len()));
            let line = number.parse().ok().filter(|&line| line < MAX_LINE)?;
            (file, since_directive) = (if named.is_empty() { file } else { named }, 0);
            let place = *places.entry((file, line)).or_insert_with(|| {
                lines.push(line);
                lines.len() - 1
            });
            writeln!(text, "#line {}{named}", place as i64 * SPACING).ok()?;
        }
        (2..MAX_PLACES).contains(&lines.len()).then_some((text, Lines(lines)))
    }

    /// The cubin of that source with the true lines, unless its tables are of a form that is not known here.
    pub fn restored_in(&self, cubin: &[u8]) -> Option<Vec<u8>> {
        let (sections, names) =
            ElfBytes::<LittleEndian>::minimal_parse(cubin).ok()?.section_headers_with_strtab().ok()?;
        let (names, mut restored) = (names?, cubin.to_vec());
        for section in sections?.iter() {
            let name = names.get(section.sh_name as usize).ok()?;
            // From sm_100 on there is a second table, for the code that the driver may finalise again.
            if name.ends_with(".debug_line") && !name.contains(".rel") {
                let mut tables = restored.get_mut(section.sh_offset as usize..)?.get_mut(..section.sh_size as usize)?;
                while let Some((length, rest)) = tables.split_first_chunk_mut() {
                    let (table, rest) = rest.split_at_mut_checked(u32::from_le_bytes(*length) as usize)?;
                    self.restore_table(table)?;
                    tables = rest;
                }
            }
        }
        Some(restored)
    }

    /// A line that lies a little before or after a stand-in keeps that distance.
    fn true_line(&self, line: i64) -> Option<i64> {
        let place = (line + SPACING / 2) / SPACING;
        Some(self.0.get(usize::try_from(place).ok()?)? + line - place * SPACING)
    }

    /// `table` is a line number program of DWARF 2 or 3, after its length.
    fn restore_table(&self, table: &mut [u8]) -> Option<()> {
        let &[2 | 3, 0, a, b, c, d, _, _, line_base, line_range, opcode_base] = table.first_chunk()? else {
            return None;
        };
        let (header, program) = table.split_at_mut_checked(6 + u32::from_le_bytes([a, b, c, d]) as usize)?;
        let (mut at, mut line) = (0, 1);
        while let Some(&opcode) = program.get(at) {
            at += 1;
            match opcode {
                _ if opcode >= opcode_base => {
                    line += i64::from(line_base as i8) + i64::from((opcode - opcode_base).checked_rem(line_range)?)
                }
                EXTENDED => {
                    let (length, bytes) = leb128(program.get(at..)?)?;
                    line = if *program.get(at + bytes)? == END_SEQUENCE { 1 } else { line };
                    at += bytes + length as usize;
                }
                ADVANCE_LINE => {
                    let (bits, bytes) = leb128(program.get(at..)?)?;
                    let signed = |bits: i64| bits << (64 - 7 * bytes) >> (64 - 7 * bytes);
                    let distance = self.true_line(line + signed(bits))? - self.true_line(line)?;
                    (signed(distance) == distance).then_some(())?;
                    for (n, byte) in program[at..at + bytes].iter_mut().enumerate() {
                        *byte = *byte & 0x80 | (distance >> (7 * n)) as u8 & 0x7F;
                    }
                    (line, at) = (line + signed(bits), at + bytes);
                }
                FIXED_ADVANCE_PC => at += 2,
                _ => {
                    for _ in 0..*header.get(10 + usize::from(opcode))? {
                        at += leb128(program.get(at..)?)?.1;
                    }
                }
            }
        }
        Some(())
    }
}

/// The bits of the number at the start of `bytes`, and how many bytes it takes.
fn leb128(bytes: &[u8]) -> Option<(i64, usize)> {
    let count = 1 + bytes.iter().take(9).position(|byte| byte & 0x80 == 0)?;
    Some((bytes[..count].iter().rfold(0, |bits, byte| bits << 7 | i64::from(byte & 0x7F)), count))
}
