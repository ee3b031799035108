//! A picture as plain text.

use std::fmt;

use super::Picture;

impl fmt::Display for Picture {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let margin = (self.rows - 1).to_string().len();
        let width =
            self.cells.iter().map(|cell| cell.label.len()).fold((self.columns - 1).to_string().len(), usize::max);
        self.captions.iter().try_for_each(|caption| writeln!(f, "{caption}"))?;
        write!(f, "{:margin$} |", "")?;
        (0..self.columns).try_for_each(|column| write!(f, " {column:width$}"))?;
        writeln!(f, "\n{}+{}", "-".repeat(margin + 1), "-".repeat((width + 1) * self.columns))?;
        for row in 0..self.rows {
            write!(f, "{row:margin$} |")?;
            for column in 0..self.columns {
                let label = self.cell(row, column).label.replace(' ', ":");
                write!(f, " {:>width$}", if label.is_empty() { "." } else { &label })?;
            }
            writeln!(f)?;
        }
        Ok(())
    }
}
