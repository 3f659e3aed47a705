"""Fourier transforms and sound."""

import numpy as np

from tests.kernels.files import wav_file
from tests.kernels.table import Case, array, sample

CASES = []
for rank, suffix in enumerate(["", "2D", "3D"], 1):
    for op in (f"FFT{suffix}", f"IFFT{suffix}"):
        CASES += [
            Case(op, sample(2, 3, 4, 5, dtype="complex64")),
            Case(op, sample(*(3, 2, 4)[:rank], dtype="complex128")),
            Case(op, sample(0, 2, 2, 2, dtype="complex64")),
        ]
    for lengths in [(3, 4, 8), (2, 3, 5)]:
        CASES += [
            Case(f"RFFT{suffix}", sample(2, 3, 4, 8), lengths[-rank:]),
            Case(f"IRFFT{suffix}", sample(2, 3, 4, 5, dtype="complex64"), lengths[-rank:]),
        ]
CASES += [
    Case("FFT", np.complex64([1, 1, 1, 1]), expect=np.complex64([4, 0, 0, 0])),
    Case("FFT", sample(4), error="expected inputs of any complex"),
    Case("FFT2D", sample(4, dtype="complex64"), error="rank 2 or more"),
    Case("RFFT", sample(6, dtype="float64"), (6,), Tcomplex="complex128"),
    Case("IRFFT", sample(4, dtype="complex128"), (7,), Treal="float64"),
    Case("RFFT", sample(0, 4), (4,)),
    Case("RFFT", sample(4), (8,), error="must be at least"),
    Case("RFFT", sample(4), (2, 2), error="fft_length must have shape"),
    Case("IRFFT", sample(2, dtype="complex64"), (8,), error="must be at least"),
]

pcm = sample(7, 2, dtype="int16", low=-(2**15), high=2**15)
wav = wav_file(pcm, 8000)
CASES += [
    Case("DecodeWav", wav, expect=[pcm / np.float32(2**15), 8000]),
    *[Case("DecodeWav", wav, desired_channels=c, desired_samples=n) for c, n in [(1, 4), (3, 9)]],
    Case("DecodeWav", wav_file(pcm[:0])),
    Case("DecodeWav", wav[:36] + b"LIST\4\0\0\0INFO" + wav[36:]),
    Case("DecodeWav", wav[:-3], error="cut off"),
    Case("DecodeWav", wav[:36], error="lacks"),
    Case("DecodeWav", b"ID3\4", error="expected a WAV file"),
    Case("DecodeWav", wav_file(pcm.astype("uint8")), error="16-bit PCM, got 8 bits"),
    Case("DecodeWav", wav[:22] + b"\0" + wav[23:], error="inconsistent"),
]

sound = sample(100, 2, low=-1, high=1)
power = sample(2, 3, 129, low=0, high=9)
CASES += [
    Case("AudioSpectrogram", sound, window_size=16, stride=8),
    Case("AudioSpectrogram", sound, window_size=30, stride=7, magnitude_squared=True),
    Case("AudioSpectrogram", sound, window_size=2, stride=60),
    Case("AudioSpectrogram", sound[:5], window_size=8, stride=2),
    Case("AudioSpectrogram", sound, window_size=1, stride=2, error="window_size must be"),
    Case("AudioSpectrogram", sound[:, 0], window_size=8, stride=2, error="rank 2"),
    Case("Mfcc", power, 16000),
    Case("Mfcc", power, 8000, dct_coefficient_count=40),
    Case("Mfcc", power[..., :17], 22050),
    Case("Mfcc", np.zeros_like(power), 16000),
    Case("Mfcc", power[:, :0], 16000),
    Case(
        "Mfcc",
        power,
        44100,
        lower_frequency_limit=300.0,
        upper_frequency_limit=9000.0,
        filterbank_channel_count=20,
    ),
    Case("Mfcc", power, 16000, dct_coefficient_count=41, error="dct_coefficient_count"),
    Case("Mfcc", power, 4000, error="half the sample rate", peer="TensorFlow only logs an error"),
    Case("Mfcc", array([1, 2]), 16000, error="rank 3"),
]
