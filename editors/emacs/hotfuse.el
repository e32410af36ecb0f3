;;; hotfuse.el --- Run hotfuse as Eglot's server for Python  -*- lexical-binding: t -*-

;; Load this from your init file, and run M-x eglot in a Python buffer.
;; Eglot runs one server for a buffer, so this takes the place of any other.

(require 'eglot)

(add-to-list 'eglot-server-programs '((python-mode python-ts-mode) "hotfuse" "server"))

;; Emacs 30's Eglot does not decode the paths in URIs, and so drops diagnostics in folders such as 模型.
(defun hotfuse--decode-path (path)
  (decode-coding-string path 'utf-8))
(advice-add 'eglot-uri-to-path :filter-return #'hotfuse--decode-path)

(provide 'hotfuse)
