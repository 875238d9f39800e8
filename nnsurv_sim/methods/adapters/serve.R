# Runs one user's R file, in the global environment as Rscript would, and calls its functions.
# Requests arrive on standard input and responses leave on standard output, so patients' data are
# never in a file. r_session.py describes the encoding.
local(envir = new.env(parent = baseenv()), {
  directory <- commandArgs(trailingOnly = TRUE)[1]
  requests <- file("stdin", "rb")
  objects <- new.env()
  object_count <- 0
  main_file <- NULL
  helpers <- list()
  is_discovering <- FALSE
  root <- getwd()
  source_directory <- "."
  loaded_state <- NULL

  # Encoding ---------------------------------------------------------------------------------------

  types <- c(
    "null", "logical", "numeric", "raw", "character", "list", "frame", "factor", "matrix", "object"
  )

  read_value <- function() {
    header <- readBin(requests, "double", 2)
    if (length(header) < 2) return(NULL)
    read_items <- function() lapply(seq_len(header[2]), function(k) read_value())
    read_list <- function() {
      keys <- read_value()
      stats::setNames(read_items(), keys)
    }
    switch(types[header[1]],
      null = NULL,
      logical = as.logical(readBin(requests, "double", header[2])),
      numeric = {
        values <- readBin(requests, "double", header[2])
        replace(values, is.nan(values), NA)
      },
      raw = readBin(requests, "raw", header[2]),
      character = `Encoding<-`(vapply(read_items(), rawToChar, ""), "UTF-8"),
      list = read_list(),
      frame = data.frame(read_list(), check.names = FALSE),
      factor = {
        levels <- read_value()
        factor(read_value(), seq_along(levels), levels)
      },
      object = get(sprintf("%.0f", header[2]), objects)
    )
  }

  keep_object <- function(value) {
    object_count <<- object_count + 1
    assign(sprintf("%.0f", object_count), value, objects)
    structure(object_count, class = "nnsurv_object")
  }

  encode_value <- function(value) {
    header <- function(type, size = length(value)) {
      writeBin(as.double(c(match(type, types), size)), raw())
    }
    encode_all <- function(items) unlist(lapply(items, encode_value), use.names = FALSE)
    if (is.function(value)) value <- keep_object(value)
    if (is.null(value)) {
      header("null")
    } else if (inherits(value, "nnsurv_object")) {
      header("object", unclass(value))
    } else if (is.raw(value)) {
      c(header("raw"), value)
    } else if (is.list(value)) {
      type <- if (is.data.frame(value)) "frame" else "list"
      c(header(type), encode_value(names(value)), encode_all(unclass(value)))
    } else if (is.factor(value)) {
      c(header("factor"), encode_all(list(levels(value), as.integer(value))))
    } else if (length(dim(value)) == 2) {
      c(header("matrix"), encode_all(list(dim(value), as.vector(as.matrix(value)))))
    } else if (is.character(value)) {
      texts <- lapply(enc2utf8(value), function(text) if (!is.na(text)) charToRaw(text))
      c(header("character"), encode_all(texts))
    } else {
      c(header("numeric"), writeBin(as.double(value), raw()))
    }
  }

  # Standard output is a text stream that the user's code shares, so each half of a byte is a letter.
  write_response <- function(bytes) {
    while (sink.number()) sink()
    halves <- list(rawShift(bytes, -4), bytes & as.raw(15))
    lines <- vapply(halves, function(half) rawToChar(half | as.raw(64)), "")
    writeLines(c("", basename(directory), lines), useBytes = TRUE)
    flush(stdout())
  }

  # Sourced files ----------------------------------------------------------------------------------

  # A helper's name is its path from the root, without any "." or "..", unless it lies elsewhere.
  get_helper_name <- function(file, from = ".") {
    file <- chartr("\\", "/", path.expand(file))
    if (!grepl("^(/|[A-Za-z]:)", file)) file <- file.path(from, file)
    if (startsWith(file, paste0(root, "/"))) file <- substring(file, nchar(root) + 2)
    parts <- character()
    for (part in strsplit(file, "/")[[1]]) {
      is_parent <- part == ".." && length(parts) && parts[length(parts)] != ".."
      if (is_parent) parts <- parts[-length(parts)] else if (part != ".") parts <- c(parts, part)
    }
    paste(parts, collapse = "/")
  }

  locate_helper <- function(name) if (grepl("^(/|[A-Za-z]:)", name)) name else file.path(root, name)

  read_helper <- function(name) {
    if (is.null(helpers[[name]])) {
      if (!is_discovering) {
        stop(name, " is sourced by a computed name, so it was not saved with the study; add ",
          "`helpers: {", name, ": ", name, "}` beside `source`",
          call. = FALSE
        )
      }
      if (!file.exists(locate_helper(name))) stop("there is no file ", locate_helper(name))
      lines <- readLines(locate_helper(name), encoding = "UTF-8", warn = FALSE)
      helpers[[name]] <<- sub("^\ufeff", "", paste0(lines, "\n", collapse = ""))
    }
    helpers[[name]]
  }

  # Source references give the line of an error.
  parse_code <- function(code, name) {
    code <- gsub("base::((sys\\.)?source)\\b", "\\1", code)
    parse(text = code, srcfile = srcfilecopy(name, code), keep.source = TRUE, encoding = "UTF-8")
  }

  source_helper <- function(file, local = FALSE, ..., chdir = FALSE) {
    envir <- if (is.environment(local)) local else if (local) parent.frame() else globalenv()
    if (missing(file) || !is.character(file)) return(source(file, envir, ...))
    name <- get_helper_name(file, source_directory)
    code <- read_helper(name)
    if (chdir) {
      previous <- c(source_directory, getwd())
      on.exit({
        source_directory <<- previous[1]
        setwd(previous[2])
      })
      source_directory <<- dirname(name)
      if (dir.exists(locate_helper(source_directory))) setwd(locate_helper(source_directory))
    }
    invisible(withVisible(eval(parse_code(code, name), envir)))
  }

  # Return the packages and data files that `code` names, and read the files that it may source.
  scan_code <- function(code, name) {
    found <- list(packages = character(), reads = character())
    path_functions <- c("file.path", "paste", "paste0", "getwd", "here", "::")
    reader_pattern <- "^(f?read|load$|scan$|dget$)"
    evaluate_path <- function(expression) {
      is_safe <- all(setdiff(all.names(expression), all.vars(expression)) %in% path_functions)
      path <- if (is_safe) tryCatch(eval(expression, globalenv()), error = function(error) NULL)
      if (!is.character(path) || length(path) != 1) return(NULL)
      name <- get_helper_name(path)
      if (utils::file_test("-f", locate_helper(name))) name
    }
    is_code_reader <- function(callee, node) {
      callee == "sourceCpp" || callee == "parse" && !"text" %in% names(node)
    }
    visit <- function(node, in_function) {
      callee <- if (is.call(node)) utils::tail(all.names(node[[1]]), 1)
      callee <- if (length(callee) && length(node) > 1) callee else ""
      if (callee %in% c("::", ":::", "library", "require", "requireNamespace", "loadNamespace")) {
        found$packages <<- c(found$packages, as.character(node[[2]])[1])
      } else if (callee %in% c("source", "sys.source") && is_discovering) {
        for (name in evaluate_path(node[[2]])) read_helper(name)
      } else if (is_code_reader(callee, node) || !in_function && grepl(reader_pattern, callee)) {
        found$reads <<- c(found$reads, vapply(evaluate_path(node[[2]]), locate_helper, ""))
      }
      for (k in seq_along(node)) {
        if (is.call(node[[k]])) visit(node[[k]], in_function || callee == "function")
      }
    }
    visit(parse_code(code, name), FALSE)
    found
  }

  find_package_versions <- function(pending) {
    versions <- list()
    while (length(pending <- setdiff(pending, names(versions)))) {
      fields <- c("Version", "Depends", "Imports")
      description <- suppressWarnings(utils::packageDescription(pending[1], fields = fields))
      if (is.list(description)) {
        versions[[pending[1]]] <- description$Version
        dependencies <- unlist(strsplit(as.character(unlist(description[fields[-1]])), ","))
        pending <- c(pending, trimws(sub("\\(.*", "", dependencies[!is.na(dependencies)])))
      }
      pending <- setdiff(pending[-1], c("", "R"))
    }
    c(versions, R = as.character(getRversion()))
  }

  # Actions ----------------------------------------------------------------------------------------

  get_function <- function(name) get0(name, globalenv(), "function", inherits = FALSE)

  # Undo what an earlier call changed, so that a result does not depend on the order of fits.
  restore_state <- function(seed) {
    options(loaded_state$options)
    setwd(loaded_state$directory)
    if (!identical(RNGkind(), loaded_state$generator)) {
      suppressWarnings(do.call(RNGkind, as.list(loaded_state$generator)))
    }
    set.seed(seed)
  }

  actions <- list(
    load = function(file, code, helper_code, discover) {
      main_file <<- file
      helpers <<- as.list(helper_code)
      is_discovering <<- discover
      on.exit(is_discovering <<- FALSE)
      sys_source_helper <- function(file, envir = baseenv(), chdir = FALSE, ...) {
        source_helper(file, envir, chdir = chdir)
      }
      overrides <- list(source = source_helper, sys.source = sys_source_helper)
      attach(overrides, name = "nnsurv-sim", warn.conflicts = FALSE)
      set.seed(0)
      suppressPackageStartupMessages(eval(parse_code(code, file), globalenv()))
      loaded_state <<- list(options = options(), directory = getwd(), generator = RNGkind())
      found <- list(scan_code(code, file))
      while ((count <- length(found)) <= length(helpers)) {
        found[[count + 1]] <- scan_code(helpers[[count]], names(helpers)[count])
      }
      collect <- function(field) unique(unname(unlist(lapply(found, `[[`, field))))
      functions <- Filter(is.function, as.list(globalenv(), all.names = TRUE))
      list(
        helper_code = helpers,
        reads = collect("reads"),
        packages = find_package_versions(c(collect("packages"), loadedNamespaces())),
        parameters = lapply(functions, function(member) as.character(names(formals(member))))
      )
    },
    call = function(callee, positional, keywords, seed, keep) {
      arguments <- c(unname(positional), keywords)
      restore_state(seed)
      # The call holds names, not values, so that no message or model quotes patients' data.
      values <- stats::setNames(arguments, sprintf("argument_%d", seq_along(arguments)))
      if (is.character(callee)) callee <- get_function(callee)
      frame <- list2env(c(values, callee = callee), parent = globalenv())
      symbols <- stats::setNames(lapply(names(values), as.name), names(arguments))
      value <- eval(as.call(c(quote(callee), symbols)), frame)
      if (keep) keep_object(value) else value
    },
    is_converged = function(model) !(is.list(model) && isFALSE(model[["converged"]])),
    # A named vector of estimates, or a row per term with the estimate and its standard error.
    get_coefficients = function(model) {
      values <- as.matrix(get_function("coefficients")(model))
      if (is.null(rownames(values))) stop("coefficients must name the terms")
      list(terms = rownames(values), values = cbind(values, NA_real_))
    },
    get_diagnostics = function(model) as.list(get_function("diagnostics")(model)),
    serialise = function(model) serialize(model, NULL),
    deserialise = function(bytes) keep_object(unserialize(bytes))
  )

  # Main loop --------------------------------------------------------------------------------------

  get_cpu_time <- function() sum(proc.time()[-3], na.rm = TRUE)
  format_condition <- function(condition) gsub("[\r\n]+", " ", conditionMessage(condition))

  find_user_line <- function() {
    for (call in rev(sys.calls())) {
      file <- attr(attr(call, "srcref"), "srcfile")$filename
      if (length(file) && file %in% c(main_file, names(helpers))) {
        return(sprintf(" (%s, line %d)", basename(file), attr(call, "srcref")[1]))
      }
    }
    ""
  }

  while (length(request <- read_value())) {
    rm(list = sprintf("%.0f", unlist(request$released)), envir = objects)
    # Warnings are classified by their English text.
    if (Sys.getenv("LANGUAGE") != "en") {
      Sys.setenv(LANGUAGE = "en")
      try(bindtextdomain(NULL), silent = TRUE)
    }
    start_time <- get_cpu_time()
    warning_messages <- character()
    error_message <- NULL
    error_location <- ""
    value <- tryCatch(
      withCallingHandlers(
        encode_value(do.call(actions[[request$action]], request$arguments, quote = TRUE)),
        error = function(error) error_location <<- find_user_line(),
        warning = function(warning) {
          warning_messages <<- union(warning_messages, format_condition(warning))
          tryInvokeRestart("muffleWarning")
        }
      ),
      error = function(error) {
        error_message <<- paste0("R: ", format_condition(error), error_location)
        encode_value(NULL)
      }
    )
    status <- list(get_cpu_time() - start_time, error_message, warning_messages)
    write_response(c(encode_value(status), value))
  }
  unlink(directory, recursive = TRUE)
})
