-- Opens a file as a user would, waits for the costs, applies the quick fix, and saves.

local function await(what, is_done)
  assert(vim.wait(30000, is_done, 20), "timed out: " .. what)
end

local function find(code)
  return vim.iter(vim.diagnostic.get(0)):find(function(diagnostic)
    return diagnostic.code == code
  end)
end

vim.lsp.config("hotfuse", {
  cmd = { vim.env.HOTFUSE, "server" },
  filetypes = { "python" },
  settings = { hotfuse = { target = "ascend" } },
})
vim.lsp.enable("hotfuse")
vim.lsp.inlay_hint.enable(true)
vim.cmd.edit(vim.fn.fnameescape(arg[1]))

local diagnostic
await("a measured diagnostic", function()
  diagnostic = find("unfused-rms-norm")
  return diagnostic ~= nil and diagnostic.message:find("of compute time.*npu_rms_norm") ~= nil
end)
await("hints", function()
  return #vim.lsp.inlay_hint.get({ bufnr = 0 }) > 0
end)
local n_hints = #vim.lsp.inlay_hint.get({ bufnr = 0 })

vim.api.nvim_win_set_cursor(0, { diagnostic.lnum + 1, diagnostic.col })
vim.lsp.buf.code_action({
  apply = true,
  filter = function(action)
    return action.isPreferred
  end,
})
await("the diagnostic to go", function()
  return find("unfused-rms-norm") == nil
end)
vim.cmd.write()
io.stdout:write(vim.json.encode({ code = diagnostic.code, message = diagnostic.message, n_hints = n_hints }))
