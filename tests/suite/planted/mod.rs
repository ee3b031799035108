//! The corpus of planted bugs. The emulator must find each, at the right line, and pass each kernel without its bugs.

mod block;
mod copies;
mod corpus;
mod edits;
mod grid;
mod shipped;
mod tmem;
