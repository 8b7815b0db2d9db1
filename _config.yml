title: Notes on MR fingerprinting
author: the mrfnotes contributors
copyright: "2027"

execute:
  execute_notebooks: "off" # `mrfnotes build` runs the chapters through papermill first

parse:
  myst_enable_extensions: [colon_fence, deflist, dollarmath, smartquotes]

bibtex_bibfiles: [book/references.bib]

sphinx:
  config:
    # In place of Jupyter Book's list, whose sphinx_thebe puts a failing script on every page.
    extensions:
      - myst_nb
      - jupyter_book
      - sphinx-mathjax-offline
      - sphinx_book_theme
      - sphinx_comments
      - sphinx_copybutton
      - sphinx_external_toc
      - sphinx_togglebutton
      - sphinxcontrib.bibtex
    templates_path: [book/_templates]
    include_patterns: ["book/**"]
    bibtex_reference_style: author_year
    smartquotes: false # Sphinx's own would also rewrite the names of users' files
    html_static_path: [book/_static]
    html_css_files: [book.css]
    html_context: {default_mode: auto} # left unset, the theme logs an error on every page
    nb_render_markdown_format: myst
    nb_ipywidgets_js: {} # the pages load nothing from other hosts
    nb_code_prompt_show: Show the code
    nb_code_prompt_hide: Hide the code
