//! A thread's variables and fragments, which must be written before they are read and left alone under a wgmma.

use warploom_codegen::ir::{Register, RegistersId, ValueId};

use crate::lanes::{self, Mask};
use crate::machine::{Turn, WgmmaUse};
use crate::{Finding, FindingKind};

impl Turn<'_, '_> {
    pub(super) fn declare(&mut self, array: RegistersId) {
        let (starts, lanes) = (&self.program.register_starts[array.index()..], self.lanes);
        self.warp_mut().register_states[starts[0]..starts[1]].iter_mut().for_each(|state| state.written &= !lanes);
    }

    #[inline]
    pub(super) fn read_register(&mut self, result: ValueId, register: Register, to_merge: bool) -> Result<(), Finding> {
        let index = self.touch_register(register, false)?;
        let unwritten = self.lanes & !self.warp().register_states[index].written;
        if unwritten != 0 && !to_merge {
            return Err(self.unwritten_register(register, unwritten));
        }
        self.set(result, &{ self.warp().registers[index] });
        Ok(())
    }

    #[inline]
    pub(super) fn write_register(&mut self, register: Register, value: ValueId) -> Result<(), Finding> {
        let index = self.touch_register(register, true)?;
        let (slot, lanes, warp) = (self.program.slots.of(value), self.lanes, self.warp_mut());
        lanes::assign(&mut warp.registers[index], &warp.values[slot], lanes);
        warp.register_states[index].written |= lanes;
        Ok(())
    }

    #[inline]
    fn touch_register(&mut self, register: Register, writes: bool) -> Result<usize, Finding> {
        let (index, site, warp) = (self.program.register(register), self.site_id(), self.warp_mut());
        let state = &mut warp.register_states[index];
        if writes {
            state.touched = (warp.wgmmas.fences, Some(site));
        }
        match state.wgmma {
            Some(wgmma) if wgmma.group > warp.wgmmas.completed && (writes || wgmma.accumulates.is_some()) => {
                Err(self.register_in_flight(register, wgmma, if writes { "written" } else { "read" }))
            }
            _ => Ok(index),
        }
    }

    pub(super) fn register_name(&self, register: Register) -> String {
        let array = &self.kernel[register.array];
        let name = array.name.map_or("a fragment".into(), |name| format!("`{name}`"));
        if array.len == 1 { name } else { format!("register {} of {name}", register.index) }
    }

    #[cold]
    pub(super) fn unwritten_register(&self, register: Register, lanes: Mask) -> Finding {
        Finding::new(FindingKind::Unwritten, format!("nothing wrote {}", self.register_name(register)))
            .at(self.site(), format!("read by {}", self.thread(lanes::first(lanes))))
            .help(
                "give it a value on every path; an accumulator needs zeros, or a first wgmma that does not accumulate",
            )
    }

    #[cold]
    pub(super) fn register_in_flight(&self, register: Register, wgmma: WgmmaUse, verb: &str) -> Finding {
        let role = if wgmma.accumulates.is_some() { "accumulator" } else { "A operand" };
        Finding::new(FindingKind::AsyncHazard, format!("asynchronous hazard on {}", self.register_name(register)))
            .at(&self.kernel[wgmma.site], format!("the {role} of this wgmma"))
            .at(
                self.site(),
                format!("{verb} by {}, while that may still be in flight", self.thread(lanes::first(self.lanes))),
            )
            .help("commit the wgmma and wait for its group first")
    }
}
