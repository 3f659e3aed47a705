"""Text, table, image and sound preprocessing as Keras and TensorFlow export it, run as it is."""

import numpy as np
import pytest

import flowlane
from tests.kernels.files import example, image_file, picture, wav_file
from tests.kernels.table import array, assert_close, sample

pytestmark = pytest.mark.filterwarnings("ignore")

SENTENCES = array([["The cat, the HAT."], ["Ünknown café  cat"], [""]], "string")
WORDS = array([["cat"], ["dog"], ["émeu"], [""]], "string")
NUMBERS = array([[3], [12], [-7], [3]], "int64")
IMAGES = sample(2, 12, 10, 3, low=0, high=255)
SOUND = sample(2, 400, 1)


def adapted(layer):
    layer.adapt(["the cat sat", "the hat", "a café"])
    return layer


LAYERS = {
    "word ids": (SENTENCES, lambda L: adapted(L.TextVectorization(output_sequence_length=6))),
    "tf-idf": (SENTENCES, lambda L: adapted(L.TextVectorization(output_mode="tf_idf", ngrams=2))),
    "characters": (SENTENCES, lambda L: adapted(L.TextVectorization(split="character"))),
    "string lookup": (
        WORDS,
        lambda L: L.StringLookup(vocabulary=["dog", "cat"], num_oov_indices=3),
    ),
    "integer lookup": (
        NUMBERS,
        lambda L: L.IntegerLookup(vocabulary=[12, 3], output_mode="one_hot"),
    ),
    "hashing": (WORDS, lambda L: L.Hashing(1000)),
    "salted hashing": (NUMBERS, lambda L: L.Hashing(1000, salt=[1, 2])),
    "crossing": (NUMBERS, lambda L: lambda x: L.HashedCrossing(1000)((x, x + 1))),
    "resizing": (IMAGES, lambda L: L.Resizing(7, 15, crop_to_aspect_ratio=True)),
    "antialiasing": (IMAGES, lambda L: L.Resizing(5, 4, "lanczos3", antialias=True)),
    "upsampling": (IMAGES, lambda L: L.UpSampling2D(interpolation="bilinear")),
    "centre crop": (IMAGES, lambda L: L.CenterCrop(14, 6)),
    "mel spectrogram": (SOUND[..., 0], lambda L: L.MelSpectrogram(128, 64, num_mel_bins=8)),
}


def assert_same(tf, folder, x):
    serve = tf.saved_model.load(str(folder)).signatures["serving_default"]
    [name] = serve.structured_input_signature[1]
    want, got = serve(**{name: tf.constant(x)}), flowlane.load(folder).run({name: x})
    assert got.keys() == want.keys()
    for key, value in want.items():
        assert_close(got[key], np.asarray(value.numpy(), value.dtype.as_numpy_dtype), slack=5)


@pytest.mark.parametrize("name", LAYERS)
def test_keras_layer(tf, name, tmp_path):
    x, layer = LAYERS[name]
    source = tf.keras.Input(x.shape[1:], dtype=tf.as_dtype(x.dtype).name, name="x")
    tf.keras.Model(source, layer(tf.keras.layers)(source)).export(str(tmp_path), verbose=False)
    assert_same(tf, tmp_path, x)


def photo(tf, file):
    image = tf.io.decode_image(file, 3, tf.float32, expand_animations=False)
    return tf.image.per_image_standardization(tf.image.resize_with_pad(image, 8, 8))


def speech(tf, file):
    frames = tf.signal.stft(tf.audio.decode_wav(file, 1).audio[:, 0], 60, 20)
    return tf.signal.inverse_stft(frames, 60, 20)


def columns(tf, records):
    kinds = {"tags": tf.io.RaggedFeature(tf.string), "x": tf.io.FixedLenFeature([], tf.float32, 0)}
    parsed = tf.io.parse_example(records, kinds)
    joined = tf.strings.reduce_join(parsed["tags"], axis=1, separator="/")
    return joined + tf.strings.as_string(parsed["x"], precision=1)


def noise(tf, x):
    return tf.nn.experimental.stateless_dropout(x, 0.5, [1, 2])


FUNCTIONS = {
    photo: array(image_file("JPEG", picture(20, 30, 3)), "string"),
    speech: array(wav_file(sample(300, 2, dtype="int16", low=-9000, high=9000)), "string"),
    columns: array([example(tags=["a", "b"], x=[1.5]), example()], "string"),
    noise: IMAGES,
}


@pytest.mark.parametrize("function", FUNCTIONS, ids=lambda function: function.__name__)
def test_tensorflow_function(tf, function, tmp_path):
    x, module = FUNCTIONS[function], tf.Module()
    spec = tf.TensorSpec([None] * x.ndim, x.dtype, "x")
    module.serve = tf.function(lambda x: function(tf, x), input_signature=[spec], autograph=False)
    tf.saved_model.save(module, str(tmp_path), module.serve)
    assert_same(tf, tmp_path, x)
