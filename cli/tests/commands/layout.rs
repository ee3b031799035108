//! `warploom layout`.

use std::fs;
use std::io::{Seek, Write};

use crate::{error_of, output_of, warploom};

/// Whether `layout eval -` succeeds on `input`, and the lines that it prints.
fn eval_lines(input: &[u8]) -> (bool, Vec<String>) {
    let mut file = tempfile::tempfile().unwrap();
    file.write_all(input).unwrap();
    file.rewind().unwrap();
    let output = warploom(&["layout", "eval", "-"]).stdin(file).output().unwrap();
    (output.status.success(), String::from_utf8(output.stdout).unwrap().lines().map(String::from).collect())
}

#[test]
fn eval_prints_plain_notation() {
    assert_eq!(output_of(&mut warploom(&["layout", "eval", "composition(_20:_2, (5, 4):(4, 1))"])), "(5,4):(8,2)\n");
    assert_eq!(output_of(&mut warploom(&["layout", "eval", "-3"])), "-3\n");
}

#[test]
fn a_syntax_error_points_at_its_column() {
    let message = error_of(&mut warploom(&["layout", "eval", "(4,8):(8;1)"]));
    assert_eq!(message, "error: column 9: expected `,` or `)`, found `;`\n  (4,8):(8;1)\n          ^\n");
}

#[test]
fn each_line_gets_one_answer() {
    let long = format!("4:1{}x", " ".repeat(200_000));
    let input = [b"size(4:2)\r\n\r\ncomposition((4,3):(1,10),4:3)\n\xff\n", long.as_bytes(), b"\n(4,)"].concat();
    let (succeeded, lines) = eval_lines(&input);
    let starts = ["4", "", "error: cannot compose", "error: column 1", "error: an expression may be at most", "(4)"];
    assert!(!succeeded && lines.len() == starts.len(), "{lines:?}");
    assert!(lines.iter().zip(starts).all(|(line, start)| line.starts_with(start)), "{lines:?}");
}

#[test]
fn files_saved_on_windows_read_the_same() {
    let text = "\u{feff}coalesce((2,4):(1,2))\r\n";
    let utf16: Vec<u8> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for input in [text.as_bytes(), &utf16] {
        assert_eq!(eval_lines(input), (true, vec!["8:1".into()]));
    }
}

#[test]
fn show_prints_offsets_banks_and_owners() {
    let show = |args: &[&str]| output_of(warploom(&["layout", "show"]).args(args));
    assert_eq!(show(&["(2,3):(3,1)"]), "(2,3):(3,1)\n  | 0 1 2\n--+------\n0 | 0 1 2\n1 | 3 4 5\n");
    assert!(show(&["(2,2):(33,1)", "--banks", "f32"]).ends_with("0 | 0 1\n1 | 1 2\n"));
    assert!(show(&["(2,2):(2,1)", "--tv", "2x2"]).ends_with("0 | T0:V0 T1:V0\n1 | T0:V1 T1:V1\n"));
}

#[test]
fn draw_writes_a_file_only_when_it_has_a_picture() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("a.svg");
    output_of(warploom(&["layout", "draw", "SM80_16x8x16_F32F16F16F32_TN", "--operand", "A", "-o"]).arg(&path));
    let picture = fs::read_to_string(&path).unwrap();
    assert_eq!(picture.matches(">T31<").count(), 8);

    assert!(error_of(warploom(&["layout", "draw", "(4096,4096)", "-o"]).arg(&path)).contains("at most 65536 cells"));
    assert_eq!(fs::read_to_string(&path).unwrap(), picture);
    assert!(error_of(warploom(&["layout", "draw", "4:1", "-o"]).arg(path.with_extension("png"))).contains("SVG"));
}
