;;; Applies the first quick fix for the example's RMSNorm, and saves.  -*- lexical-binding: t -*-

(require 'hotfuse)

(defun norm-diagnostic ()
  (flymake-start)
  (seq-find (lambda (diagnostic) (string-match-p "RMSNorm.*of compute time" (flymake-diagnostic-text diagnostic)))
            (flymake-diagnostics)))

(find-file "model.py")
(apply #'eglot--connect (eglot--guess-contact))
(with-timeout (60 (error "No measured diagnostic came"))
  (while (not (norm-diagnostic))
    (accept-process-output nil 0.1)))
(let ((start (flymake-diagnostic-beg (norm-diagnostic))))
  (eglot-execute (eglot-current-server) (car (eglot-code-actions start start "quickfix"))))
(save-buffer)
(eglot-shutdown (eglot-current-server))
