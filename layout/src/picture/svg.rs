//! A picture as SVG.

use std::fmt;

use super::Picture;

/// Sizes in pixels. A monospace character is about 0.6 of the font size wide.
const FONT: usize = 11;
const CHARACTER: usize = 7;
const LINE: usize = 12;
const CAPTION_LINE: usize = 18;
const CAPTION_CHARACTER: usize = 8;
const MARGIN: usize = 10;

impl Picture {
    /// A whole SVG document.
    pub fn to_svg(&self) -> String {
        Svg(self).to_string()
    }
}

struct Svg<'a>(&'a Picture);

/// A light colour that black text is easy to read on.
fn colour(hue: Option<f64>) -> String {
    let Some(hue) = hue else { return "#eeeeee".into() };
    let channel = |thirds: f64| (208.0 + 46.0 * (std::f64::consts::TAU * (hue - thirds / 3.0)).cos()).round() as u8;
    format!("#{:02x}{:02x}{:02x}", channel(0.0), channel(1.0), channel(2.0))
}

fn escaped(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}

impl fmt::Display for Svg<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Picture { captions, rows, columns, cells } = self.0;
        let longest = cells
            .iter()
            .flat_map(|cell| cell.label.split(' '))
            .map(str::len)
            .fold((columns - 1).to_string().len(), usize::max);
        let lines = cells.iter().map(|cell| cell.label.split(' ').count()).fold(1, usize::max);
        let (cell_width, cell_height) = (longest.max(2) * CHARACTER + 6, lines * LINE + 8);
        let left = MARGIN + (rows - 1).to_string().len() * CHARACTER + 6;
        let top = MARGIN + (captions.len() + 1) * CAPTION_LINE + 4;
        let caption_width = captions.iter().map(|caption| MARGIN + caption.len() * CAPTION_CHARACTER);
        let (width, height) =
            (caption_width.fold(left + columns * cell_width, usize::max) + MARGIN, top + rows * cell_height + MARGIN);

        writeln!(
            f,
            r#"<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" viewBox="0 0 {width} {height}" font-family="'DejaVu Sans Mono',Menlo,Consolas,monospace" font-size="{FONT}">"#
        )?;
        writeln!(f, "<title>{}</title>", escaped(&captions.join(": ")))?;
        writeln!(f, r#"<rect width="{width}" height="{height}" fill="white"/>"#)?;
        for (line, caption) in captions.iter().enumerate() {
            let (y, style) = (
                MARGIN + LINE + line * CAPTION_LINE,
                if line == 0 { r#"font-weight="bold""# } else { r##"fill="#555""## },
            );
            writeln!(f, r#"<text x="{MARGIN}" y="{y}" font-size="13" {style}>{}</text>"#, escaped(caption))?;
        }

        writeln!(f, r##"<g text-anchor="middle" fill="#777">"##)?;
        for column in 0..*columns {
            writeln!(
                f,
                r#"<text x="{}" y="{}">{column}</text>"#,
                left + column * cell_width + cell_width / 2,
                top - 5
            )?;
        }
        for row in 0..*rows {
            let y = top + row * cell_height + cell_height / 2 + 4;
            writeln!(f, r#"<text x="{}" y="{y}" text-anchor="end">{row}</text>"#, left - 5)?;
        }
        writeln!(f, r#"</g><g text-anchor="middle">"#)?;
        for (index, cell) in cells.iter().enumerate() {
            let (x, y) = (left + index / rows * cell_width, top + index % rows * cell_height);
            write!(
                f,
                r#"<rect x="{x}" y="{y}" width="{}" height="{}" fill="{}"/>"#,
                cell_width - 1,
                cell_height - 1,
                colour(cell.hue)
            )?;
            for (line, text) in cell.label.split_terminator(' ').enumerate() {
                write!(f, r#"<text x="{}" y="{}">{text}</text>"#, x + cell_width / 2, y + (line + 1) * LINE + 2)?;
            }
            writeln!(f)?;
        }
        writeln!(f, "</g></svg>")
    }
}
