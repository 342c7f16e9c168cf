"""A synthesized music loop: kick drum, clap, hi-hat, bass and chords."""

import numpy as np

SAMPLE_RATE_HZ = 44100
CHORDS = (57, 60, 64), (53, 57, 60), (55, 60, 64), (55, 59, 62)  # MIDI notes, two beats each.
A4_FREQUENCY_HZ = 440
A4_MIDI_NOTE = 69
ATTACK_SECONDS = 0.002
PEAK_AMPLITUDE = 0.7


def synthesize_music_loop(beat_count: int, beat_seconds: float) -> np.ndarray:
    """Return float32 mono samples that loop seamlessly, with a kick drum on each beat."""
    time = np.arange(round(beat_count * beat_seconds * SAMPLE_RATE_HZ)) / SAMPLE_RATE_HZ
    noise = np.diff(np.random.default_rng(0).normal(size=len(time) + 1))

    def synthesize_note(midi_note: int, decay_per_second: float) -> np.ndarray:
        phase = 2 * np.pi * A4_FREQUENCY_HZ * 2 ** ((midi_note - A4_MIDI_NOTE) / 12) * time
        modulation_index = 1.5 * np.exp(-12 * time)
        return np.sin(phase + modulation_index * np.sin(phase)) * np.exp(-decay_per_second * time)

    kick = np.sin(2 * np.pi * (50 * time - 3 * np.exp(-35 * time))) * np.exp(-12 * time)
    clap = np.convolve(noise, np.ones(8) / 8, "same") * np.exp(-28 * time)
    hi_hat = 0.07 * noise * np.exp(-70 * time)
    attack_envelope = np.minimum(time / ATTACK_SECONDS, 1)
    samples = np.zeros_like(time)
    for beat in range(beat_count):
        chord_notes = CHORDS[beat // 2 % len(CHORDS)]
        chord = 0.13 * sum(synthesize_note(note + 12, decay_per_second=8) for note in chord_notes)
        bass = 0.5 * synthesize_note(chord_notes[0] - 12, decay_per_second=9)
        for delay_beats, waveform in ((0, kick + beat % 2 * clap), (0.5, hi_hat + bass), (beat % 2 / 2, chord)):
            samples += np.roll(waveform * attack_envelope, round((beat + delay_beats) * beat_seconds * SAMPLE_RATE_HZ))
    return (PEAK_AMPLITUDE * samples / np.abs(samples).max()).astype(np.float32)
