"""Put a breakpoint on the batch line and press F5. Expand `dataset`, or type `pd iterator` in the console."""

import tempfile
from pathlib import Path

import tensorflow.compat.v1 as tf

tf.disable_v2_behavior()

TEXTS = {
    "monday.txt": "the loss went down\nthe loss went up\nthe gradient is zero\n",
    "tuesday.txt": "the loss is nan\nzero is not nan\n",
    "vocabulary.txt": "<pad>\nthe\nloss\nwent\ndown\nup\nis\nzero\nnan\n",
}
folder = tempfile.TemporaryDirectory()
for name, text in TEXTS.items():
    Path(folder.name, name).write_text(text)

line = tf.lookup.TextFileIndex
vocabulary = tf.lookup.TextFileInitializer(
    f"{folder.name}/vocabulary.txt", tf.string, line.WHOLE_LINE, tf.int64, line.LINE_NUMBER
)
table = tf.lookup.StaticVocabularyTable(vocabulary, num_oov_buckets=1)


def encode(sentence):
    return table.lookup(tf.strings.split([sentence]).values)


files = tf.placeholder(tf.string, [None], name="files")
dataset = tf.data.TextLineDataset(files).map(encode).padded_batch(2, [None]).prefetch(2)
iterator = tf.data.make_initializable_iterator(dataset)
words = iterator.get_next()

with tf.Session() as session:
    session.run(tf.tables_initializer())
    session.run(iterator.initializer, {files: [f"{folder.name}/monday.txt", f"{folder.name}/tuesday.txt"]})
    for step in range(3):
        batch = session.run(words)
        print(f"batch {step}:", batch.tolist())
