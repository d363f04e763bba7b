name: textkit
description: Counts words.
tools:
  - name: word_count
    description: Count the words in a text.
    handler: tools:word_count
  - name: top_words
    handler: tools:top_words
