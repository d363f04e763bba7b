# A change to any one file can alter a package, so the hook scans the tree and takes no file names.
- id: skillcell-scan
  name: skillcell scan
  description: Inspect every agent skill, tool list and plugin in the repository.
  entry: skillcell scan
  language: python
  pass_filenames: false
  always_run: true
