-- The checks of `:checkhealth hotfuse`.
local M = {}

local function check_profile(client)
  local params = { command = "hotfuse.status", arguments = { vim.empty_dict() } }
  local status = (client:request_sync("workspace/executeCommand", params, 2000) or {}).result
  local given = require("hotfuse.server").given
  if not status then
    vim.health.error("the server does not answer", "see " .. vim.lsp.log.get_filename())
  elseif given(status.error) then
    vim.health.error(status.error)
  elseif given(status.profile) then
    local profile = ("%s (%s)"):format(status.profile.name, status.profile.description)
    vim.health.ok(("profile: %s; fixes are for %s"):format(profile, status.target))
    for _, warning in ipairs(status.profile.warnings) do
      vim.health.warn(warning)
    end
  else
    vim.health.warn("no profile in " .. status.root, "record one with :Hotfuse record python train.py")
  end
end

function M.check()
  vim.health.start("hotfuse")
  if vim.fn.has("nvim-0.11") == 0 then
    return vim.health.error("hotfuse needs Neovim 0.11 or later")
  end
  local command = (vim.lsp.config.hotfuse or {}).cmd
  if not command then
    return vim.health.error("the plugin is not set up", 'call require("hotfuse").setup()')
  elseif vim.fn.executable(command[1]) == 0 then
    return vim.health.error(command[1] .. " is not on the path", "install it, or pass `cmd` to setup()")
  end
  vim.health.ok(vim.trim(vim.system({ command[1], "--version" }):wait().stdout))
  local clients = vim.lsp.get_clients({ name = "hotfuse" })
  if #clients == 0 then
    vim.health.info("the server starts when you open a Python file")
  end
  for _, client in ipairs(clients) do
    check_profile(client)
  end
end

return M
