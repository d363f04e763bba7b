# The manifest of examples/textkit, with other code behind it.
name: textkit
description: Counts words.
tools:
  - name: word_count
    description: Count the words in a text.
    handler: tools:word_count
