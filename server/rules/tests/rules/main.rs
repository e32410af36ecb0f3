//! The rules, on source alone. The Python tests add real profiles, and run the fixed code.
#![cfg(test)]

mod cases;
mod chains;
mod marked;
mod modules;
mod safety;
mod set_up;
mod support;
