//! Warp specialisation: giving parts of a block different code and different numbers of registers.

use warploom_codegen::Feature;
use warploom_codegen::ir::{Facts, Role};
use warploom_codegen::lang::{Val, instr, require, target};
use warploom_codegen::trace::{self, Region};

use crate::group::{WARP, WARPGROUP};
use crate::{Group, enter};

const MAX_REGISTERS: usize = 248;
pub(crate) const REGISTERS_PER_SM: usize = 1 << 16;

/// The registers of each thread of a block in which one warpgroup loads and the others compute.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct RegisterBudget {
    /// What every thread starts with.
    pub at_launch: usize,
    /// What the loader keeps.
    pub loader: usize,
    /// What each of the others then has.
    pub compute: usize,
}

impl RegisterBudget {
    /// The fewest registers that a thread can keep. They are enough to issue TMA copies.
    pub const LEAST: usize = 24;
    /// What a thread that computes needs besides the tiles of its products.
    pub const BESIDES_TILES: usize = 40;

    /// For `blocks_per_sm` blocks of `threads` in all, whose loader needs `loader`. It gets what the others cannot take.
    pub fn new(threads: usize, blocks_per_sm: usize, loader: usize) -> Self {
        Self::of(threads, REGISTERS_PER_SM / threads.saturating_mul(blocks_per_sm).max(1), loader)
    }

    /// The most accumulator registers that a thread may have in one wgmma: ptxas wants them and its operands within
    /// what the thread starts with.
    pub fn max_wgmma_acc(&self) -> usize {
        self.at_launch.saturating_sub(32)
    }

    fn of(threads: usize, share: usize, loader: usize) -> Self {
        let whole = |registers: usize| registers.min(MAX_REGISTERS) / 8 * 8;
        let (at_launch, others) = (whole(share), (threads / WARPGROUP).saturating_sub(1).max(1));
        let compute = whole(at_launch + at_launch.saturating_sub(loader) / others);
        RegisterBudget { at_launch, loader: at_launch - (compute - at_launch) * others, compute }
    }
}

/// Hands out a group's threads, in order, to roles that run at the same time. See [`Group::roles`].
pub struct Roles {
    group: Group,
    warpgroup: Val<usize>,
    taken: usize,
    /// The registers that the roles have asked for beyond those they started with.
    borrowed_registers: isize,
    arms: Vec<(Val<bool>, Region)>,
    /// What a profile calls the next role, if not by its number.
    name: Option<Role>,
}

impl Group {
    /// Splits the group into the roles that `assign` lists, which must take all of its threads.
    #[track_caller]
    pub fn roles(&self, assign: impl FnOnce(&mut Roles)) {
        let _call = self.enter();
        let warpgroup = self.uniform_part(WARPGROUP);
        let mut roles =
            Roles { group: self.clone(), warpgroup, taken: 0, borrowed_registers: 0, arms: Vec::new(), name: None };
        assign(&mut roles);
        let (taken, borrowed) = (roles.taken, roles.borrowed_registers);
        require(taken == self.size(), format_args!("the roles take {taken} of {} threads", self.size()));
        require(borrowed <= 0, format_args!("the roles ask for {borrowed} more registers than the block has"));
        // One chain of `else if`: ptxas gives each arm its own budget only if they exclude each other.
        let last = roles.arms.pop().map_or_else(Region::once, |(_, region)| region);
        let chain = roles.arms.into_iter().rev().fold(last, |otherwise, (is_mine, then)| {
            let mut choice = Region::once();
            choice.append(|| trace::emit_if(is_mine.node(), then, otherwise));
            choice
        });
        trace::emit_inline(chain);
    }
}

impl Roles {
    /// Runs `body` on the next `threads` threads, which are whole warps.
    #[track_caller]
    pub fn role(&mut self, threads: usize, body: impl FnOnce(Group)) {
        let _call = enter();
        let (first, end) = (self.taken, self.taken.saturating_add(threads));
        let fits = threads > 0 && threads.is_multiple_of(WARP) && end <= self.group.size();
        require(
            fits,
            format_args!("{threads} threads are not whole warps among the {} left", self.group.size() - first),
        );
        self.taken = end;
        let is_aligned = first.is_multiple_of(WARPGROUP) && end.is_multiple_of(WARPGROUP);
        let (unit, number) = if is_aligned { (WARPGROUP, self.warpgroup) } else { (WARP, self.group.thread() / WARP) };
        let (mut region, name) = (Region::once(), self.name.take().unwrap_or(Role::Numbered(self.arms.len())));
        region.append(|| {
            trace::learn((self.group.thread().ge(first) & self.group.thread().lt(end)).node());
            let count = threads / unit;
            let own = match count {
                1 => 0.into(),
                _ => {
                    Val::from_node(trace::assume((number - first / unit).node(), Facts::between(0, count as i128 - 1)))
                }
            };
            trace::as_role(name, || body(Group::alone(own * unit + self.group.thread() % unit, threads, false)));
        });
        self.arms.push((number.lt(end / unit), region));
    }

    /// [`Roles::role`] for whole warpgroups, each of whose threads gets `registers`: a multiple of 8. The registers
    /// that one role gives up are there for the others.
    #[track_caller]
    pub fn role_with_registers(&mut self, threads: usize, registers: usize, body: impl FnOnce(Group)) {
        let _call = enter();
        let is_aligned = self.taken.is_multiple_of(WARPGROUP) && threads.is_multiple_of(WARPGROUP);
        require(is_aligned, "only whole warpgroups of 128 threads can have a register budget");
        let at_launch = instr::registers_at_launch();
        self.role(threads, |group| {
            if registers > at_launch {
                instr::take_registers(registers)
            } else {
                instr::give_up_registers(registers)
            }
            body(group);
        });
        self.borrowed_registers += threads as isize * (registers as isize - at_launch as isize);
    }

    /// Runs `body` on the next warpgroup, which needs only `registers` in each thread. Where the target can, it leaves the
    /// others to [`Roles::rest`], as [`RegisterBudget`] tells.
    #[track_caller]
    pub fn loader(&mut self, registers: usize, body: impl FnOnce(Group)) {
        self.name = Some(Role::Loader);
        let budget = RegisterBudget::of(self.group.size(), instr::registers_at_launch(), registers);
        let has_budgets = target().has(Feature::RegisterBudgets) && self.group.size().is_multiple_of(WARPGROUP);
        if has_budgets && budget.loader < budget.at_launch {
            self.role_with_registers(WARPGROUP, budget.loader, body);
        } else {
            self.role(WARPGROUP, body);
        }
    }

    /// Runs `body` on all the threads that are left, with the registers that the other roles have given up.
    #[track_caller]
    pub fn rest(&mut self, body: impl FnOnce(Group)) {
        self.name = Some(Role::Consumers);
        let (threads, at_launch) = (self.group.size() - self.taken, instr::registers_at_launch());
        let spare = (-self.borrowed_registers).max(0) as usize / threads.max(1);
        match (at_launch + spare).min(MAX_REGISTERS) / 8 * 8 {
            registers if registers > at_launch => self.role_with_registers(threads, registers, body),
            _ => self.role(threads, body),
        }
    }
}
