//! The platform: it starts, runs, probes, pauses, signals and kills the instances.

use std::time::Duration;

use super::app::{self, Journal, News, Route};
use super::record::{History, Source};
use super::scenario::{Client, Stop};
use super::world::{Event, World};
use super::{Time, ms};
use crate::app::EventSender;
use crate::config::Platform;
use crate::lifecycle::Cause;
use crate::server::Features;
use crate::simulation::Process;
use crate::sync::lock;

/// The size of the data of an event.
const EVENT: usize = 100;

pub(super) struct Instance {
    /// `None` once it has exited or been killed.
    pub process: Option<Process>,
    pub history: History,
    journal: Journal,
    /// The time of the one [`Action::Run`] that counts.
    next_run: Option<Time>,
    awaits_offline: bool,
}

pub(super) enum Action {
    Run,
    EndWarmUp,
    Signal(Cause),
    Resume,
    Kill,
    Probe,
    MeasureMemory,
    /// The app sends the next event of this call's stream, of which so many bytes have been sent.
    Publish {
        call: usize,
        sent: usize,
        sender: EventSender,
    },
}

impl World<'_> {
    pub fn start_instances(&mut self) {
        let scenario = self.scenario;
        let config = scenario.settings.config(scenario.platform, scenario.loops);
        for (index, schedule) in scenario.instances.iter().enumerate() {
            let mut process = Process::start(&config, Features::default(), self.instant());
            let journal = Journal::default();
            let hooks_journal = journal.clone();
            process.on_stop(move || lock(&hooks_journal).push(News::CleanedUp));
            self.instances.push(Instance {
                process: Some(process),
                history: History::default(),
                journal,
                next_run: None,
                awaits_offline: schedule.stop == Stop::Offline,
            });

            let (first, second) = match schedule.stop {
                Stop::Signal => (Cause::Signal("SIGTERM"), Cause::Signal("SIGTERM")),
                Stop::Offline => (Cause::Offline, Cause::Signal("SIGTERM")),
                Stop::CtrlC => (Cause::Interrupt, Cause::Interrupt),
            };
            let has_large_bodies = (scenario.groups.iter())
                .any(|group| matches!(group.client.route, Route::Post | Route::Download));
            for (time, action) in [
                (schedule.pause.map(|(_, until)| until), Action::Resume),
                (Some(schedule.warm_up), Action::EndWarmUp),
                (Some(schedule.stop_at), Action::Signal(first)),
                (schedule.second_signal_at, Action::Signal(second)),
                (Some(schedule.stop_at + scenario.grace), Action::Kill),
                (Some(self.dice.up_to(ms(3_000))), Action::Probe),
                (has_large_bodies.then_some(Time::ZERO), Action::MeasureMemory),
            ] {
                if let Some(time) = time {
                    self.at(time, Event::Platform(index, action));
                }
            }
        }
    }

    pub fn act_on(&mut self, index: usize, action: Action) {
        let (now, instant) = (self.now, self.instant());
        let Instance { process: Some(process), history, journal, next_run, .. } =
            &mut self.instances[index]
        else {
            return;
        };
        let pause = self.scenario.instances[index].pause;
        let paused_until = pause.filter(|(from, until)| (*from..*until).contains(&now));
        match (action, paused_until) {
            (Action::Kill, _) => self.end(index),
            (Action::Probe, _) => self.probe(index),
            (Action::MeasureMemory, _) => {
                self.measure_memory(index);
                self.after(ms(500), Event::Platform(index, Action::MeasureMemory));
            }
            (Action::Run, paused_until) => {
                if next_run.take_if(|at| *at == now).is_some() && paused_until.is_none() {
                    self.run(index);
                }
            }
            (action, Some((_, until))) => self.at(until, Event::Platform(index, action)),
            (Action::Resume, None) => {
                process.interrupt_polls(instant);
                self.run(index);
            }
            (Action::EndWarmUp, None) => {
                history.ready = process.serve(app::router(journal), instant).then_some(now);
                self.run(index);
            }
            (Action::Signal(cause), None) => {
                history.signalled.get_or_insert(now);
                process.signal(cause, instant);
                self.run(index);
            }
            (Action::Publish { call, sent, sender }, None) => {
                let Client { route, time, bytes, .. } = self.calls[call].client;
                let (is_open, sent) = (sender.send(&"x".repeat(EVENT)).is_ok(), sent + EVENT);
                if is_open && (route == Route::Subscription || sent < bytes) {
                    self.after(
                        time,
                        Event::Platform(index, Action::Publish { call, sent, sender }),
                    );
                }
                self.wake(index);
            }
        }
    }

    /// Has the process run soon. As on a busy host, events can gather until it does.
    pub fn wake(&mut self, index: usize) {
        let longest = if self.dice.one_in(16) { ms(3) } else { Duration::from_micros(50) };
        let latency = self.dice.up_to(longest);
        self.run_by(index, self.now + latency);
    }

    fn run_by(&mut self, index: usize, time: Time) {
        let next_run = &mut self.instances[index].next_run;
        if next_run.is_none_or(|at| time < at) {
            *next_run = Some(time);
            self.at(time, Event::Platform(index, Action::Run));
        }
    }

    fn run(&mut self, index: usize) {
        let (now, instant) = (self.now, self.instant());
        let Instance { process: Some(process), history, journal, awaits_offline, .. } =
            &mut self.instances[index]
        else {
            return;
        };
        let again = process.run(instant);
        if !process.is_listening() {
            history.listener_closed.get_or_insert(now);
        }
        history.report = process.exit_report();
        let has_exited = history.report.is_some();
        let offline_has_returned = *awaits_offline && process.has_finished_work();
        *awaits_offline &= !offline_has_returned;

        let all_news = std::mem::take(&mut *lock(journal));
        all_news.into_iter().for_each(|news| self.hear(index, news));
        self.notice_servers();
        if offline_has_returned && self.scenario.platform != Platform::Systemd {
            self.after(ms(5), Event::Platform(index, Action::Signal(Cause::Signal("SIGTERM"))));
        }
        if has_exited {
            self.end(index);
        } else if let Some(again) = again {
            self.run_by(index, now + (again - instant));
        }
    }

    fn hear(&mut self, index: usize, news: News) {
        match news {
            News::Began(call) => {
                self.calls[call].began = Some(self.now);
                self.calls[call].handler_runs += 1;
            }
            News::Stream(call, sender) => {
                let publish = Action::Publish { call, sent: 0, sender };
                self.after(self.calls[call].client.time, Event::Platform(index, publish));
            }
            News::CleanedUp => self.instances[index].history.cleaned_up = Some(self.now),
        }
    }

    /// The process ends, and its host's network goes with it.
    fn end(&mut self, index: usize) {
        let instance = &mut self.instances[index];
        instance.process = None;
        instance.history.ended = self.now;
        instance.history.listener_closed.get_or_insert(self.now);
        self.disconnect(index);
    }

    /// The kubelet's probes, which are more frequent while there is traffic for them to meet.
    fn probe(&mut self, index: usize) {
        let route = self.dice.pick(&[Route::Liveness, Route::Readiness]);
        self.call_directly(Source::Kubelet, Client::plain(route), index);
        let is_calm = self.scenario.groups.iter().all(|group| self.now + ms(10_000) < group.start);
        self.after(ms(if is_calm { 10_000 } else { 2_500 }), Event::Platform(index, Action::Probe));
    }
}
